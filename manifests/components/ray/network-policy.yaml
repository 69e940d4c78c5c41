# Ray's ports run any code that they are sent. Each job also has a token of its own.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: userfold-ray
spec:
  podSelector:
    matchLabels: {userfold/job: ray}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {userfold/job: ray}
    # KubeRay's operator submits and follows the job. To admit only your own operator, select its
    # namespace here by the label kubernetes.io/metadata.name.
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}]
