# An account for the scrape alone: Prometheus's own token would be worth more to an impostor.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage-metrics-reader
  namespace: moorage-system
---
apiVersion: v1
kind: Secret
metadata:
  name: moorage-metrics-reader
  namespace: moorage-system
  annotations:
    kubernetes.io/service-account.name: moorage-metrics-reader
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-metrics-reader
rules:
- nonResourceURLs: [/metrics]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: moorage-metrics-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: moorage-metrics-reader
subjects:
- kind: ServiceAccount
  name: moorage-metrics-reader
  namespace: moorage-system
