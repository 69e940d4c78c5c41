# KServe reads the store with the secrets that its service account lists.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: userfold-serving
secrets: [{name: userfold-store}]
---
# For `serving.service`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: userfold-serving
rules:
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: userfold-serving
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: userfold-serving}
subjects:
  - {kind: ServiceAccount, name: userfold}
