# It fits within the guarantee of vision.yaml, so it evicts borrower.yaml if no GPUs are free.
apiVersion: moorage.dev/v1alpha1
kind: Task
metadata:
  name: owner
  namespace: vision
spec:
  container:
    image: busybox:1.37
    command: [sh, -c, 'sleep 3; echo done']
    resources:
      limits: {nvidia.com/gpu: 2, cpu: 10m, memory: 64Mi}
