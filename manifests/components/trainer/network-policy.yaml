# PyTorch's processes trust whoever connects, so only they may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: userfold-nodes
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: userfold-node}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: userfold-node}
