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
