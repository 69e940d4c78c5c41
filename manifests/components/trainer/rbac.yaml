# For `cluster.nodes`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: userfold-trainer
rules:
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [create, get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: userfold-trainer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: userfold-trainer}
subjects:
  - {kind: ServiceAccount, name: userfold}
