"""Connects the AppWrapper's roles to a manager, and declares the rights that each needs."""

from collections.abc import Callable, Sequence

from controller import Controller, Informer, Kind, Manager, Watch
from controller.manifests import READ, RECORD, Permission, allow
from controller.predicates import not_
from mappers.appwrapper import to_appwrapper
from mappers.labels import APPWRAPPER
from reconcilers import admission
from reconcilers.admission import AdmissionSettings, Fleet, Queue
from reconcilers.api.appwrapper import (
    DISPATCHER_FINALIZER,
    LEGACY_FINALIZER,
    RUNNER_FINALIZER,
    AppWrapper,
)
from reconcilers.api.cluster_info import ClusterInfo
from reconcilers.api.codes import WrapperState, WrapperStep
from reconcilers.appwrapper.dispatcher import Dispatcher
from reconcilers.appwrapper.feed import ClaimFeed
from reconcilers.appwrapper.hub.reported import reported_fleet
from reconcilers.appwrapper.hub.spokes import NAMESPACE, Spokes
from reconcilers.appwrapper.hub.steps import Hub
from reconcilers.appwrapper.mcad import handoff
from reconcilers.appwrapper.mcad.cluster_info import Capacity
from reconcilers.appwrapper.mcad.metrics import Totals, capacity_gauges
from reconcilers.appwrapper.reconciler import Reconciler
from reconcilers.appwrapper.runner.children import Children
from reconcilers.appwrapper.runner.steps import Runner
from reconcilers.appwrapper.settings import AppWrapperSettings
from reconcilers.jobs.metrics import JobMetrics
from reconcilers.pods import POD, is_only_bound, trim, watch_pods

COMMON = (
    allow(AppWrapper, [*READ, "patch"]),
    allow(AppWrapper, ["patch"], subresource="status"),
    RECORD,
)
REPORTING = (
    *(allow(kind, READ) for kind in (ClusterInfo, admission.NODE, POD)),
    allow(ClusterInfo, ["patch"], subresource="status"),
)


class Roles:
    """Call one of the five ways to run."""

    def __init__(self, manager: Manager, settings: AppWrapperSettings, metrics: JobMetrics) -> None:
        self._manager, self._settings, self._metrics = manager, settings, metrics

    def unified(self, queue: Queue) -> None:
        dispatcher = Dispatcher(queue, self._metrics)
        runner, children = self._runner(watch_pods(self._manager))
        reconciler = Reconciler(dispatcher.steps | runner.steps, dispatcher, runner.clean_up)
        controller = self._add(reconciler, _watches(children))
        watch_pods(self._manager).subscribe(
            self._feed(queue, controller, children.may_create).on_pod
        )
        self._report_capacity()

    def dispatcher(self, queue: Queue) -> None:
        dispatcher = Dispatcher(queue, self._metrics)
        controller = self._add(Reconciler(dispatcher.steps, dispatcher, None))
        watch_pods(self._manager).subscribe(
            self._feed(queue, controller, self._settings.allows).on_pod
        )
        self._report_capacity()

    def runner(self) -> None:
        runner, children = self._runner(self._manager.watch(POD, labels=APPWRAPPER, transform=trim))
        ours = (RUNNER_FINALIZER, LEGACY_FINALIZER)
        reconciler = Reconciler(runner.steps, None, runner.clean_up, removes=ours)
        self._add(reconciler, _watches(children))

    def spoke(self) -> None:
        runner, children = self._runner(watch_pods(self._manager))
        steps = runner.steps | {(WrapperState.NEW, WrapperStep.IDLE): handoff.receive}
        reconciler = Reconciler(steps, None, runner.clean_up, adds=(RUNNER_FINALIZER,))
        self._add(reconciler, _watches(children))
        self._report_capacity()

    def hub(self, settings: AdmissionSettings) -> None:
        manager, ours = self._manager, (DISPATCHER_FINALIZER,)
        if not self._settings.spokes:
            fleet = reported_fleet(manager, settings)
            dispatcher = Dispatcher(fleet, self._metrics)
            steps = dispatcher.steps | handoff.HandOff(dispatcher.steps).steps
            controller = self._add(Reconciler(steps, dispatcher, None, ours, clean_up_for=()))
            self._feed(fleet, controller, self._settings.allows)
            return
        fleet, spokes = Fleet(settings), Spokes(manager, self._settings.spokes)
        dispatcher = Dispatcher(fleet, self._metrics)
        hub = Hub(spokes, dispatcher.steps)
        steps = dispatcher.steps | hub.steps
        reconciler = Reconciler(steps, dispatcher, hub.clean_up, ours, clean_up_for=ours)
        controller = self._add(reconciler, spokes.watches())
        self._feed(fleet, controller, self._settings.allows)
        spokes.wake_on_change(controller)
        for cluster in spokes.clusters.values():
            fleet.follow(manager, cluster)

    def _runner(self, pods: Informer) -> tuple[Runner, Children]:
        children = Children(self._manager, self._settings, pods)
        return Runner(children, self._settings), children

    def _add(self, reconciler: Reconciler, watches: Sequence[Watch] = ()) -> Controller:
        workers = self._settings.workers
        controller = Controller(AppWrapper, reconciler, watches=watches, workers=workers)
        self._manager.add(controller)
        return controller

    def _feed(
        self, queue: Queue | Fleet, controller: Controller, may_create: Callable[[Kind], bool]
    ) -> Totals:
        async def start() -> None:
            queue.start()

        if isinstance(queue, Fleet):
            self._manager.add(start)
        feed = ClaimFeed(queue, controller, may_create)
        totals = Totals(self._metrics, feed.held)
        self._manager.watch(AppWrapper).subscribe(feed)
        self._manager.watch(AppWrapper).subscribe(totals.on_wrapper)
        return totals

    def _report_capacity(self) -> None:
        capacity = Capacity(self._manager, self._settings.cluster_info_interval)
        self._metrics.add_gauges(lambda: capacity_gauges(capacity.by_node()))


def _watches(children: Children) -> list[Watch]:
    return [
        Watch(POD, to_appwrapper, when=[not_(is_only_bound)], optional=True),
        *(Watch(kind, to_appwrapper, optional=True) for kind in set(children.kinds) - {POD}),
    ]


def runner_permissions(settings: AppWrapperSettings) -> list[Permission]:
    verbs = [*READ, "create", "patch", "delete"]  # patch is to adopt what MCAD made
    return [
        # Some clusters ask this of whoever sets blockOwnerDeletion in an owner reference.
        allow(AppWrapper, ["update"], subresource="finalizers"),
        allow(POD, [*READ, "delete"]),
        *(allow(kind.served, verbs) for kind in settings.allowed_kinds),
    ]


def hub_permissions(settings: AppWrapperSettings) -> list[Permission]:
    return [allow(NAMESPACE, ["get"]) if settings.spokes else allow(ClusterInfo, READ)]


def visitor_permissions(settings: AppWrapperSettings) -> list[Permission]:
    """Those of a hub on a spoke, whose admission policy takes it for the author of each copy."""
    return [
        *admission.PERMISSIONS,
        allow(AppWrapper, [*READ, "create", "delete"]),
        *(allow(kind.served, ["create"]) for kind in settings.allowed_kinds),
    ]
