# One pod, with two more tries and an hour for each.
apiVersion: moorage.dev/v1alpha1
kind: Task
metadata:
  name: pi
spec:
  retries: 2
  timeout: 1h
  ttlAfterFinished: 168h
  container:
    image: python:3.13-slim
    command: [python, -c]
    args:
    - |
      from random import random
      print(4 * sum(random() ** 2 + random() ** 2 < 1 for _ in range(10**7)) / 10**7)
    resources:
      limits: {cpu: 1, memory: 256Mi}
