apiVersion: batch/v1
kind: CronJob
metadata:
  name: userfold-federation
spec:
  schedule: "0 2 * * 1"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        metadata:
          labels: {app.kubernetes.io/name: userfold-federation}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: server
              image: userfold
              command: [userfold, federate, server, /etc/userfold/spec.yaml, --store=s3://userfold]
              args: [--sites=3, "--listen=0.0.0.0:9092", --cert=/etc/tls/tls.crt, --key=/etc/tls/tls.key]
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
                - {name: tls, mountPath: /etc/tls}
          volumes:
            - {name: tmp, emptyDir: {}}
            - {name: spec, configMap: {name: userfold-federation}}
            - {name: tls, secret: {secretName: userfold-federation-tls}}
---
apiVersion: v1
kind: Service
metadata:
  name: userfold-federation
spec:
  type: LoadBalancer
  selector: {app.kubernetes.io/name: userfold-federation}
  ports: [{port: 9092}]
