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
          envFrom:
            - secretRef: {name: userfold-store}
            - secretRef: {name: userfold-federation}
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
