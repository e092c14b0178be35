# The namespace vision is sure to get 2 GPUs. While it leaves them idle, other teams may use them.
apiVersion: moorage.dev/v1alpha1
kind: Queue
metadata:
  name: vision
spec:
  namespaces: [vision]
  quotas:
  - {resource: nvidia.com/gpu, guarantee: 2}
