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
patches:
# With plain metrics the manager checks no scraper's token, and needs no right to.
- target: {name: moorage-metrics-auth}
  patch: |-
    $patch: delete
    apiVersion: v1
    kind: Any
    metadata: {name: any}
