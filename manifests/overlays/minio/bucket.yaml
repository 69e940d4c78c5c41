apiVersion: batch/v1
kind: Job
metadata:
  name: userfold-bucket
spec:
  backoffLimit: 20  # MinIO may still be waiting for its volume
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels: {sidecar.istio.io/inject: "false"}  # a sidecar would keep the job from ending
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bucket
          image: quay.io/minio/minio
          command:
            - sh
            - -ec
            - |
              mc alias set store "$AWS_ENDPOINT_URL" "$AWS_ACCESS_KEY_ID" "$AWS_SECRET_ACCESS_KEY"
              mc mb --ignore-existing store/userfold
          env:
            - {name: MC_CONFIG_DIR, value: /tmp/mc}
          envFrom:
            - secretRef: {name: userfold-store}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {cpu: 500m, memory: 256Mi}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: tmp, emptyDir: {}}
