# Needs the secrets userfold-store, userfold-federation and userfold-federation-tls, and the
# ConfigMap userfold-federation. See docs/federated.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [server.yaml]
images:
  - {name: userfold, newName: userfold, newTag: 0.3.0}
labels:
  - pairs: {app.kubernetes.io/part-of: userfold}
