# Needs the secret userfold-store, and the ConfigMap userfold-serve. See docs/serving.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml]
images:
  - {name: userfold, newName: userfold, newTag: 0.3.0}
labels:
  - pairs: {app.kubernetes.io/part-of: userfold}
