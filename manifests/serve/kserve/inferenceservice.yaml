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
        env: [{name: PROTOCOL, value: v2}]
        envFrom:
          - secretRef: {name: userfold-store}
          - configMapRef: {name: userfold-serve}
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
