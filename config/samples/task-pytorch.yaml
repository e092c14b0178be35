# Two pods add up their ranks. It needs no operator. With `gpu: 8`, each pod would run eight ranks.
apiVersion: moorage.dev/v1alpha1
kind: Task
metadata:
  name: pytorch-sum
spec:
  container:
    image: pytorch/pytorch
    command: [torchrun, --no-python, python, -c]
    args:
    - |
      import torch, torch.distributed as dist
      dist.init_process_group("gloo")
      total = torch.tensor(dist.get_rank() + 1)
      dist.all_reduce(total)
      print("sum", total.item())
      dist.destroy_process_group()
    resources:
      limits: {cpu: 1, memory: 2Gi}
  pytorch:
    nodes: 2
