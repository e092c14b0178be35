apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: moorage
  namespace: moorage-system
  labels:
    app.kubernetes.io/name: moorage
spec:
  groups:
  - name: moorage
    rules:
    - alert: MoorageDown
      expr: absent(up{job="moorage-metrics"} == 1)
      for: 5m
      labels:
        severity: critical
      annotations:
        summary: No replica of Moorage answers.
        description: Running jobs go on, but none starts, retries or completes. Look at the manager's pods.
    - alert: MoorageHasNoLeader
      expr: sum by (namespace, name) (leader_election_master_status{job="moorage-metrics"}) == 0
      for: 5m
      labels:
        severity: critical
      annotations:
        summary: Moorage runs, but no replica leads.
        description: No job starts. See who holds the Lease {{ $labels.name }} in {{ $labels.namespace }}; it may be MCAD.
    - alert: MoorageCacheIsStale
      expr: min by (namespace, group, kind) (moorage_informer_up{job="moorage-metrics"}) == 0
      for: 10m
      labels:
        severity: critical
      annotations:
        summary: Moorage cannot watch the kind {{ $labels.kind }}.
        description: It decides on old data. The manager's log gives the cause, often a missing permission.
    - alert: MoorageReconcilesFail
      expr: |-
        sum by (namespace, controller) (rate(controller_runtime_reconcile_errors_total{job="moorage-metrics"}[5m]))
          / sum by (namespace, controller) (rate(controller_runtime_reconcile_total{job="moorage-metrics"}[5m])) > 0.5
        # One job that fails for good is retried ever less often, and falls below this rate.
        and sum by (namespace, controller) (rate(controller_runtime_reconcile_errors_total{job="moorage-metrics"}[5m])) > 0.05
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: Most reconciles of the controller {{ $labels.controller }} fail.
        description: The manager's log names the objects and the errors.
    - alert: MoorageReconcileIsStuck
      expr: max by (namespace, controller) (workqueue_longest_running_processor_seconds{job="moorage-metrics"}) > 600
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: A reconcile of the controller {{ $labels.controller }} has run for over 10 minutes.
        description: Its job makes no progress. Deleting the leader's pod is safe, and frees it.
    - alert: MoorageJobsKeepLosingPods
      expr: sum by (namespace) (increase(moorage_requeues_total{job="moorage-metrics", reason=~"SystemFailure|Stranded|Disrupted"}[15m])) > 10
      for: 30m
      labels:
        severity: warning
      annotations:
        summary: Jobs keep being requeued through no fault of their own.
        description: Look for failing nodes, evictions, and whatever else deletes pods.
    - alert: MoorageGuaranteeIsNotMet
      expr: max by (namespace, queue) (moorage_queue_guarantee_unmet{job="moorage-metrics"}) == 1
      for: 30m
      labels:
        severity: warning
      annotations:
        summary: The queue {{ $labels.queue }} has waited for 30 minutes for capacity that it is guaranteed.
        description: See whether kubectl describe queues.moorage.dev {{ $labels.queue }} says Overcommitted. Otherwise look for nodes that are down, pods outside Moorage, and other Queues' minRunTime.
    - alert: MoorageJobWaitsLong
      expr: max by (namespace, tenant) (moorage_oldest_waiting_job_age_seconds{job="moorage-metrics"}) > 6 * 3600
      for: 5m
      labels:
        severity: info
      annotations:
        summary: A job in {{ $labels.tenant }} has waited for over 6 hours.
        description: moorage status -n {{ $labels.tenant }} says which, and why.
