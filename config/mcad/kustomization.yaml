apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../default
configMapGenerator:
- name: moorage-settings
  namespace: moorage-system
  behavior: replace
  files:
  - settings.yaml
