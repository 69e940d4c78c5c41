# The most GPUs that the namespace may hold at once, so that a typo in a run form stays cheap.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: userfold-gpus
spec:
  hard:
    requests.nvidia.com/gpu: "4"
