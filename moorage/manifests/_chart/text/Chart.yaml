apiVersion: v2
name: moorage
description: Queues and runs batch jobs on Kubernetes
type: application
version: @@version
appVersion: "@@version"
kubeVersion: ">=1.30.0-0"
