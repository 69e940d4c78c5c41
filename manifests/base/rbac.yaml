apiVersion: v1
kind: ServiceAccount
metadata:
  name: userfold
---
# What Argo's executor and Kubeflow's driver and launcher need. The steps' own code needs nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: userfold
rules:
  - {apiGroups: [argoproj.io], resources: [workflowtaskresults], verbs: [create, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kfp-launcher], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [userfold-store], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: userfold
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: userfold}
subjects:
  - {kind: ServiceAccount, name: userfold}
