# For `cluster.data_pods`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: userfold-ray
rules:
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [create, get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: userfold-ray
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: userfold-ray}
subjects:
  - {kind: ServiceAccount, name: userfold}
