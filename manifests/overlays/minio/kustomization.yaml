apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base, minio.yaml, bucket.yaml]
images:
  # A frozen copy: MinIO's project is archived, so this image gets no fixes, even for security.
  # For a maintained store, use ../seaweedfs.
  - {name: quay.io/minio/minio, newTag: RELEASE.2025-09-07T16-13-09Z}
