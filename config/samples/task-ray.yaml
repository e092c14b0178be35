# A program with a Ray cluster of its own. It needs the KubeRay operator.
apiVersion: moorage.dev/v1alpha1
kind: Task
metadata:
  name: squares
spec:
  container:
    image: rayproject/ray:2.61.0
    command: [python, -c]
    args:
    - |
      import ray
      square = ray.remote(lambda n: n * n)
      print(sum(ray.get([square.remote(n) for n in range(1000)])))
    resources:
      limits: {cpu: 1, memory: 4Gi}
  ray:
    workerGroups:
    - {name: cpu, replicas: 2}
