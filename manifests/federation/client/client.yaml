# A client ends with each run, and is started again to wait for the next.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: userfold-site
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: userfold-site}
  template:
    metadata:
      labels: {app.kubernetes.io/name: userfold-site}
    spec:
      restartPolicy: Always
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: client
          image: userfold
          command: [userfold, federate, client, /etc/userfold/spec.yaml, --store=s3://userfold]
          # It waits for eight days, because the server runs weekly.
          args: [--name=first-site, "--server=federation.example.com:9092", --wait=691200]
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
            - name: USERFOLD_FEDERATION_TOKEN
              valueFrom: {secretKeyRef: {name: userfold-federation, key: USERFOLD_FEDERATION_TOKEN}}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: spec, mountPath: /etc/userfold}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: spec, configMap: {name: userfold-federation}}
