# Nothing may connect to a step. Outgoing traffic is left open, because the addresses of the
# store, Kubeflow and the API server differ from cluster to cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: userfold-steps
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: userfold-step}
  policyTypes: [Ingress]
