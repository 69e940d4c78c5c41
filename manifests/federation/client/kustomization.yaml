# Needs the secrets userfold-store and userfold-federation, and the
# ConfigMap userfold-federation. See docs/federated.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [client.yaml]
images:
  - {name: userfold, newName: userfold, newTag: 0.3.0}
labels:
  - pairs: {app.kubernetes.io/part-of: userfold}
