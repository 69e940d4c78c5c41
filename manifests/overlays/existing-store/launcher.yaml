# Put in your server's address, region and bucket.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kfp-launcher
data:
  defaultPipelineRoot: minio://userfold/.kubeflow
  providers: |
    minio:
      default:
        endpoint: s3.example.com
        region: us-east-1
        disableSSL: false
        forcePathStyle: true
        credentials:
          fromEnv: false
          secretRef:
            secretName: userfold-store
            accessKeyKey: AWS_ACCESS_KEY_ID
            secretKeyKey: AWS_SECRET_ACCESS_KEY
