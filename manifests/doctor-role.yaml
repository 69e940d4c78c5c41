# Optional, and bound to nobody: what `userfold doctor` reads. The right to get the secret
# is left out, so that this role can be bound across the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: userfold-doctor
rules:
  - {apiGroups: [""], resources: [nodes, resourcequotas], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces, serviceaccounts], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [ml-pipeline], verbs: [get]}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kfp-launcher, workflow-controller-configmap]
    verbs: [get]
  # For `cluster.nodes` and `cluster.data_pods`.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [trainjobs.trainer.kubeflow.org, rayjobs.ray.io]
    verbs: [get]
  - {apiGroups: [trainer.kubeflow.org], resources: [clustertrainingruntimes], verbs: [get]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
