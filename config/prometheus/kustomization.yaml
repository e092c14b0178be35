# Needs the Prometheus Operator's CRDs. With metricsSecure: false, use ../prometheus-plain.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- reader.yaml
- monitor.yaml
- rules.yaml
