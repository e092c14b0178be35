# These are the defaults. Put your changes in a file of your own, and pass it with --values.

# The manager's image, with its tag or digest. Build it from the same version as this chart.
image: @@image
imagePullPolicy: @@imagePullPolicy
# For a private registry, as in [{name: my-registry}].
imagePullSecrets: []

# What `moorage run --config` takes. The roles, the ports and the admission policy follow it.
# Credentials go into the Secret @@secret, whose keys become the manager's environment.
settings: {}

# One replica leads, and the others stand by.
replicas: @@replicas
# Memory grows with the cluster's pods and jobs. Set no CPU limit: a throttled leader would be late
# to renew its Lease.
resources:
@@resources

# Where the manager's pods run. None of this applies to jobs.
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# A constraint with no labelSelector selects the manager's pods.
topologySpreadConstraints:
@@topologySpreadConstraints

podLabels: {}
podAnnotations: {}
# On OpenShift, which assigns users itself, set runAsUser and runAsGroup to null.
podSecurityContext:
@@podSecurityContext
# For a cloud's workload identity.
serviceAccountAnnotations: {}
# More variables, volumes and mounts, as a pod spec has them. settings.metricsCertPath needs a
# volume, and so does a settings.task.data.root that is a directory.
env: []
volumes: []
volumeMounts: []

monitoring:
  # These two need the Prometheus Operator. Give them the labels that your Prometheus selects.
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
    # If it is empty, the certificate is not verified, because the default one is self-signed.
    tlsConfig: {}
  rules:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

# For a second release, a runner in the namespace of its dispatcher. It leaves the CRDs, the
# policies, the tenants' roles and the metrics Service to the dispatcher's release.
besideDispatcher: false
