# A program with a Dask cluster of its own. It needs the Dask operator.
apiVersion: moorage.dev/v1alpha1
kind: Task
metadata:
  name: mean
spec:
  container:
    image: ghcr.io/dask/dask:2025.5.1
    command: [python, -c]
    args:
    - |
      import dask.array, distributed
      with distributed.Client():  # the operator sets DASK_SCHEDULER_ADDRESS
          print(dask.array.random.random((20_000, 20_000), chunks=2_000).mean().compute())
    resources:
      limits: {cpu: 1, memory: 1Gi}
  dask:
    workers:
      replicas: 2
      resources:
        limits: {cpu: 2, memory: 2Gi}
