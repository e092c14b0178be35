"""AppWrappers: a group of resources that is queued, admitted, watched and retried as one.

As in MCAD, its state machine has two roles, which may run in different processes or clusters. The
dispatcher queues it, and the runner creates, judges and deletes its resources.
"""

from reconcilers.api.appwrapper import AppWrapper
from reconcilers.api.cluster_info import ClusterInfo
from reconcilers.appwrapper.settings import AppWrapperSettings

__all__ = ["AppWrapper", "AppWrapperSettings", "ClusterInfo"]
