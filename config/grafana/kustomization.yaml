# For Grafana's dashboard sidecar. Without one, import moorage.json by hand.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
- name: moorage-dashboard
  namespace: moorage-system
  files:
  - moorage.json
  options:
    disableNameSuffixHash: true
    labels:
      app.kubernetes.io/name: moorage
      grafana_dashboard: "1"
