apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: userfold-seaweedfs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: userfold-seaweedfs
spec:
  strategy: {type: Recreate}  # the volume has one writer
  selector:
    matchLabels: {app.kubernetes.io/name: userfold-seaweedfs}
  template:
    metadata:
      labels: {app.kubernetes.io/name: userfold-seaweedfs, sidecar.istio.io/inject: "false"}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: seaweedfs
          image: chrislusf/seaweedfs
          command:
            - sh
            - -ec
            - |
              # With an empty key, SeaweedFS would serve everyone.
              : "${AWS_ACCESS_KEY_ID:?is empty}" "${AWS_SECRET_ACCESS_KEY:?is empty}"
              exec weed -logtostderr server "$@"
            - weed
          args:
            - -dir=/data
            # The master, volume server and filer ask for no keys, so they stay inside the pod.
            - -ip=127.0.0.1
            - -ip.bind=127.0.0.1
            - -master.peers=none
            - -master.telemetry=false
            # Slots for 1,000 GiB. An unused slot takes no space, so the disk is the limit.
            - -master.volumeSizeLimitMB=1024
            - -volume.max=1000
            - -s3
            - -s3.ip.bind=0.0.0.0
            - -s3.port=9000
            - -s3.port.iceberg=0
            - -s3.iam=false
          env:
            - name: AWS_ACCESS_KEY_ID
              valueFrom:
                secretKeyRef: {name: userfold-store, key: AWS_ACCESS_KEY_ID}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom:
                secretKeyRef: {name: userfold-store, key: AWS_SECRET_ACCESS_KEY}
            # S3's gRPC port can add users, asks for no keys, and cannot be turned off or bound
            # apart from S3. Mutual TLS with no certificates makes it accept nobody, even where
            # network policies are not enforced.
            - {name: WEED_GRPC_CA, value: /dev/null}
            - {name: WEED_GRPC_S3_CERT, value: /dev/null}
            - {name: WEED_GRPC_S3_KEY, value: /dev/null}
            - {name: GOMEMLIMIT, value: 3GiB}  # collect garbage before the memory limit
          ports:
            - {name: s3, containerPort: 9000}
          readinessProbe:
            httpGet: {path: /healthz, port: s3}
            initialDelaySeconds: 20  # for its first 15 seconds, the master refuses writes
          resources:
            requests: {cpu: 100m, memory: 512Mi}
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
          persistentVolumeClaim: {claimName: userfold-seaweedfs}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: userfold-seaweedfs
spec:
  selector: {app.kubernetes.io/name: userfold-seaweedfs}
  ports:
    - {name: http, port: 9000, targetPort: s3}
---
# Open to this namespace, and to Kubeflow's own, whose UI reads artifacts.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: userfold-seaweedfs
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: userfold-seaweedfs}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9000}]
      from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kubeflow}
