apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: userfold-serve
spec:
  predictor:
    minReplicas: 1
    containers:
      - name: kserve-container
        image: userfold
        command: [userfold, serve, $(MODEL), --store=s3://userfold, --host=0.0.0.0, --port=8080]
        # Only the store's keys: the secret also holds addresses of databases and for alerts.
        env:
          - {name: PROTOCOL, value: v2}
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
        ports: [{containerPort: 8080, protocol: TCP}]
        readinessProbe: {httpGet: {path: /v2/health/ready, port: 8080}, timeoutSeconds: 5}
        resources:
          requests: {cpu: 500m, memory: 1Gi}
          limits: {cpu: "1", memory: 2Gi}
        securityContext:
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
