"""What the client and the command do with jobs of every kind. It needs only a tenant's rights.

job, kinds                a view of a stored job, and one subclass for each kind
pods, gpus, exec          read a job's pods and the cluster's GPUs from JSON (pure)
reports                   what the QueueReports say of waiting jobs (pure)
filters, folding          choose jobs, and group those that are alike (pure)
cluster, waiting          read and watch the cluster
submission, steps, refusals     prepare a file's jobs, and explain why one was refused (pure)
folders, companions, resubmission, dry_run, creation, submit     create a file's objects
logs, saved_logs, missing_logs  read logs
retry, retry_spec         make a new job from a finished one
lines, table, detail, parameters, queue_table     format the output (pure)
screen, status, queues, usage   print; the client imports none of these
"""
