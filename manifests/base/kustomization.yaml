# No namespace is named: give yours to kubectl with -n. The secret is yours to create.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [launcher.yaml, rbac.yaml, network-policy.yaml]
labels:
  - pairs: {app.kubernetes.io/part-of: userfold}
