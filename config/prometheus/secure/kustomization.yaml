# For a manager with metricsSecure. List it under `components`, beside config/prometheus.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- reader.yaml
patches:
- path: monitor.yaml
