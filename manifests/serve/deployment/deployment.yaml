apiVersion: apps/v1
kind: Deployment
metadata:
  name: userfold-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: userfold-serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: userfold-serve}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: server
          image: userfold
          command: [userfold, serve, $(MODEL), --store=s3://userfold, --host=0.0.0.0, --port=8080]
          # Only the store's keys: the secret also holds addresses of databases and for alerts.
          env:
            - name: AWS_ENDPOINT_URL
              valueFrom: {secretKeyRef: {name: userfold-store, key: AWS_ENDPOINT_URL, optional: true}}
            - name: AWS_REGION
              valueFrom: {secretKeyRef: {name: userfold-store, key: AWS_REGION, optional: true}}
            - name: AWS_ACCESS_KEY_ID
              valueFrom: {secretKeyRef: {name: userfold-store, key: AWS_ACCESS_KEY_ID, optional: true}}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: userfold-store, key: AWS_SECRET_ACCESS_KEY, optional: true}}
            - name: AWS_SESSION_TOKEN
              valueFrom: {secretKeyRef: {name: userfold-store, key: AWS_SESSION_TOKEN, optional: true}}
          envFrom: [{configMapRef: {name: userfold-serve}}]
          ports: [{name: http, containerPort: 8080}]
          startupProbe: {httpGet: {path: /v2/health/live, port: http}, failureThreshold: 30}
          livenessProbe: {httpGet: {path: /v2/health/live, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /v2/health/ready, port: http}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
      volumes: [{name: tmp, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata:
  name: userfold-serve
spec:
  selector: {app.kubernetes.io/name: userfold-serve}
  ports: [{name: http, port: 80, targetPort: http}]
