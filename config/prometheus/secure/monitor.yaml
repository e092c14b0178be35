apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: moorage
  namespace: moorage-system
spec:
  endpoints:
  - port: metrics
    path: /metrics
    interval: 30s
    scheme: https
    authorization:
      credentials:
        name: moorage-metrics-reader
        key: token
    tlsConfig:
      # For the self-signed certificate. With metricsCertPath, give ca and serverName instead.
      insecureSkipVerify: true
