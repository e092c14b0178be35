# Needs the Prometheus Operator's CRDs. With metricsSecure, add the component in secure/.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- monitor.yaml
- rules.yaml
