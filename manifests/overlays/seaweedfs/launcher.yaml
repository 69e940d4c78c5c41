# `minio` is Kubeflow's name for an S3 store with its own endpoint.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kfp-launcher
data:
  defaultPipelineRoot: minio://userfold/.kubeflow
  providers: |
    minio:
      default:
        endpoint: userfold-seaweedfs:9000
        region: us-east-1
        disableSSL: true
        forcePathStyle: true
        credentials:
          fromEnv: false
          secretRef:
            secretName: userfold-store
            accessKeyKey: AWS_ACCESS_KEY_ID
            secretKeyKey: AWS_SECRET_ACCESS_KEY
