"""Connects the AppWrapper reconciler to a manager, and declares the rights that it needs."""

from controller import Controller, Manager, Watch
from controller.manifests import READ, RECORD, Permission, allow
from mappers.appwrapper import to_appwrapper
from reconcilers.admission import Queue
from reconcilers.appwrapper.api import AppWrapper
from reconcilers.appwrapper.children import Children
from reconcilers.appwrapper.cluster_info import Capacity, ClusterInfo
from reconcilers.appwrapper.dispatcher import Dispatcher
from reconcilers.appwrapper.feed import ClaimFeed
from reconcilers.appwrapper.reconciler import Reconciler
from reconcilers.appwrapper.runner import Runner
from reconcilers.appwrapper.settings import AppWrapperSettings
from reconcilers.pods import POD


def setup(manager: Manager, queue: Queue, settings: AppWrapperSettings) -> None:
    children = Children(manager, settings)
    controller = Controller(
        AppWrapper,
        Reconciler(Dispatcher(queue), Runner(children, settings)),
        watches=[Watch(kind, to_appwrapper, optional=True) for kind in {POD, *children.kinds}],
        workers=settings.workers,
    )
    manager.add(controller)
    manager.watch(AppWrapper).subscribe(ClaimFeed(queue, controller, children))
    Capacity(manager, settings.cluster_info_interval)


def permissions(settings: AppWrapperSettings) -> list[Permission]:
    return [
        allow(AppWrapper, [*READ, "patch"]),
        allow(AppWrapper, ["patch"], subresource="status"),
        # Some clusters ask this of whoever sets blockOwnerDeletion in an owner reference.
        allow(AppWrapper, ["update"], subresource="finalizers"),
        allow(ClusterInfo, READ),
        allow(ClusterInfo, ["patch"], subresource="status"),
        allow(POD, [*READ, "delete"]),
        *(allow(kind.served, [*READ, "create", "delete"]) for kind in settings.allowed_kinds),
        RECORD,
    ]
