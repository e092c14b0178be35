"""AppWrappers: a group of resources that is queued, admitted, watched and retried as one.

api          the stored form
reconciler   drives the state machine, whose steps belong to two roles:
dispatcher   ...queues, admits and preempts
runner       ...creates, judges and deletes, by way of creation, monitor and teardown
takeover     adopts what MCAD created
handoff      carries the status to another cluster, where...
hub, spokes  ...our hub keeps a copy, or (reported) an outside tool does
wiring       which of all that one process runs
draft        gathers transitions into as few writes as is safe
feed         tells the queue what each AppWrapper claims

These are pure: items (what to create), claims (what it needs), and policy, endings and health (how
it is doing).
"""

from reconcilers.api.appwrapper import AppWrapper
from reconcilers.api.cluster_info import ClusterInfo
from reconcilers.appwrapper.settings import AppWrapperSettings

__all__ = ["AppWrapper", "AppWrapperSettings", "ClusterInfo"]
