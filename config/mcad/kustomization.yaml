apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../crd
- ../rbac
configMapGenerator:
- name: moorage-settings
  namespace: moorage-system
  files:
  - settings.yaml
