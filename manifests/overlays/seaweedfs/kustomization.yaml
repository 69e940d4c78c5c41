# In the secret userfold-store, set AWS_ENDPOINT_URL to http://userfold-seaweedfs:9000.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base, seaweedfs.yaml, bucket.yaml]
patches:
  - path: launcher.yaml
images:
  # Before 4.18, two racing conditional writes can both succeed.
  - {name: chrislusf/seaweedfs, newTag: "4.18"}
# components: [../../components/gpu]
