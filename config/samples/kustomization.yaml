apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- gang.yaml
- waiting.yaml
- failing.yaml
- flaky.yaml
- sweep.yaml
