# Optional, and bound to nobody: what `userfold doctor` reads, apart from the secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: userfold-doctor
rules:
  - {apiGroups: [""], resources: [nodes, resourcequotas], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [ml-pipeline], verbs: [get]}
