"""The researcher's verbs, for AppWrappers and Tasks alike. They need only a tenant's rights.

job, pods, gpus           pure: what the stored JSON means
lines, table, detail      pure: how it is told
cluster, screen           reading and watching; printing, to a terminal or a pipe
submission, refusals      pure: what is sent, and what the server meant by refusing it
submit, status, logs, abort, retry
"""
