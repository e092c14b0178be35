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
from reconcilers.appwrapper.metrics import Totals, capacity_gauges
from reconcilers.appwrapper.reconciler import Reconciler
from reconcilers.appwrapper.runner import Runner
from reconcilers.appwrapper.settings import AppWrapperSettings
from reconcilers.metrics import JobMetrics
from reconcilers.pods import POD, watch_pods


def setup(
    manager: Manager, queue: Queue, settings: AppWrapperSettings, metrics: JobMetrics
) -> None:
    children = Children(manager, settings)
    controller = Controller(
        AppWrapper,
        Reconciler(Dispatcher(queue, metrics), Runner(children, settings)),
        watches=[Watch(kind, to_appwrapper, optional=True) for kind in {POD, *children.kinds}],
        workers=settings.workers,
    )
    manager.add(controller)
    feed = ClaimFeed(queue, controller, children)
    totals = Totals(metrics, feed.held)
    manager.watch(AppWrapper).subscribe(feed)
    manager.watch(AppWrapper).subscribe(totals.on_wrapper)
    watch_pods(manager).subscribe(totals.on_pod)
    capacity = Capacity(manager, settings.cluster_info_interval)
    metrics.add_gauges(lambda: capacity_gauges(capacity.by_node()))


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
