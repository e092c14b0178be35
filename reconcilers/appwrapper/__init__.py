"""AppWrappers: a group of resources that is queued, admitted, watched and retried as one.

api          the stored form
reconciler   drives the state machine, whose steps belong to two roles:
dispatcher   ...queues and admits
runner       ...creates, judges and deletes
draft        gathers transitions into as few writes as is safe
items, claims, endings, health    pure: what to create, what it needs, and how it is doing
"""

from reconcilers.appwrapper.api import AppWrapper
from reconcilers.appwrapper.settings import AppWrapperSettings
from reconcilers.appwrapper.wiring import permissions, setup

__all__ = ["AppWrapper", "AppWrapperSettings", "permissions", "setup"]
