apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: userfold-minio
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: userfold-minio
spec:
  strategy: {type: Recreate}  # the volume has one writer
  selector:
    matchLabels: {app.kubernetes.io/name: userfold-minio}
  template:
    metadata:
      labels: {app.kubernetes.io/name: userfold-minio, sidecar.istio.io/inject: "false"}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: minio
          image: quay.io/minio/minio
          args: [server, /data]
          env:
            - name: MINIO_ROOT_USER
              valueFrom:
                secretKeyRef: {name: userfold-store, key: AWS_ACCESS_KEY_ID}
            - name: MINIO_ROOT_PASSWORD
              valueFrom:
                secretKeyRef: {name: userfold-store, key: AWS_SECRET_ACCESS_KEY}
            - {name: MINIO_BROWSER, value: "off"}
            - {name: MINIO_UPDATE, value: "off"}
            - {name: HOME, value: /tmp}
          ports:
            - {name: s3, containerPort: 9000}
          readinessProbe:
            httpGet: {path: /minio/health/ready, port: s3}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: userfold-minio}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: userfold-minio
spec:
  selector: {app.kubernetes.io/name: userfold-minio}
  ports:
    - {name: http, port: 9000, targetPort: s3}
---
# Open to this namespace, and to Kubeflow's own, whose UI reads artifacts.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: userfold-minio
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: userfold-minio}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9000}]
      from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kubeflow}
