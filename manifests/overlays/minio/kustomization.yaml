apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base, minio.yaml, bucket.yaml]
images:
  - {name: minio/minio, newTag: RELEASE.2025-09-07T16-13-09Z}
