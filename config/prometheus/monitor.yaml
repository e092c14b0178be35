apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: moorage
  namespace: moorage-system
  labels:
    app.kubernetes.io/name: moorage
spec:
  # The job label is the Service's name, moorage-metrics. The alerts and the dashboard rely on it.
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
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
