# config/prometheus for a manager with metricsSecure: false, as config/mcad deploys.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../prometheus
patches:
- target: {kind: ServiceMonitor}
  patch: |-
    - {op: remove, path: /spec/endpoints/0/scheme}
    - {op: remove, path: /spec/endpoints/0/authorization}
    - {op: remove, path: /spec/endpoints/0/tlsConfig}
- target: {name: moorage-metrics-reader}
  patch: |-
    $patch: delete
    apiVersion: v1
    kind: Any
    metadata: {name: any}
