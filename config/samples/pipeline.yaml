# Three steps. Each joins the queue once those in its `after` have succeeded.
apiVersion: moorage.dev/v1alpha1
kind: Task
metadata:
  name: prepare
spec:
  container:
    image: busybox:1.37
    command: [echo, prepared]
---
apiVersion: moorage.dev/v1alpha1
kind: Task
metadata:
  name: fit
spec:
  after: [prepare]
  container:
    image: busybox:1.37
    command: [echo, fitted]
---
apiVersion: moorage.dev/v1alpha1
kind: Task
metadata:
  name: report
spec:
  after: [fit]
  container:
    image: busybox:1.37
    command: [echo, reported]
