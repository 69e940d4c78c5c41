apiVersion: batch/v1
kind: Job
metadata:
  name: userfold-seaweedfs-bucket
spec:
  backoffLimit: 20  # SeaweedFS may still be waiting for its volume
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
          image: chrislusf/seaweedfs
          command:
            - sh
            - -ec
            - |
              bucket() {
                curl --silent --show-error --fail --max-time 60 --output /dev/null \
                  --aws-sigv4 aws:amz:us-east-1:s3 --header "x-amz-content-sha256: UNSIGNED-PAYLOAD" \
                  --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" "$@" "${AWS_ENDPOINT_URL%/}/userfold"
              }
              bucket --head 2>/dev/null || bucket --request PUT
              echo "The bucket userfold is ready."
          envFrom:
            - secretRef: {name: userfold-store}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {cpu: 500m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
