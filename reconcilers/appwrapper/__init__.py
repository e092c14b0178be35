"""AppWrappers: a group of resources that is queued, admitted, watched and retried as one.

As in MCAD, its state machine has two roles, which may run in different processes or clusters. The
dispatcher queues it, and the runner creates, judges and deletes its resources.
"""
