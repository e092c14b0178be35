"""Connects the AppWrapper's roles to a manager, and declares the rights that each needs."""

from collections.abc import Sequence
from functools import partial

from controller import Cluster, Controller, Informer, Manager, Watch
from controller.manifests import READ, RECORD, Permission, allow
from mappers.labels import APPWRAPPER
from reconcilers import admission
from reconcilers.admission import AdmissionQueue, AdmissionSettings, MultiClusterQueue
from reconcilers.api.appwrapper import (
    DISPATCHER_FINALIZER,
    LEGACY_FINALIZER,
    RUNNER_FINALIZER,
    AppWrapper,
)
from reconcilers.api.cluster_info import ClusterInfo
from reconcilers.api.codes import WrapperState, WrapperStep
from reconcilers.appwrapper.adapter import WrapperAdapter
from reconcilers.appwrapper.dispatcher import dispatcher_steps
from reconcilers.appwrapper.hub.reported import reported_queue
from reconcilers.appwrapper.hub.spokes import Spokes, has_a_job_on
from reconcilers.appwrapper.hub.steps import Hub
from reconcilers.appwrapper.lifecycle import LifeCycle
from reconcilers.appwrapper.mcad import handoff
from reconcilers.appwrapper.mcad.cluster_info import CapacityReporter
from reconcilers.appwrapper.mcad.metrics import WrapperMetrics, capacity_gauges
from reconcilers.appwrapper.runner.children import Children
from reconcilers.appwrapper.runner.steps import Runner
from reconcilers.appwrapper.settings import AppWrapperSettings
from reconcilers.jobs import Gates, JobFramework, JobMetrics, gates, kubelet_errors
from reconcilers.jobs.logs import LogSaver
from reconcilers.pods import POD, trim, watch_pods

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

    def __init__(
        self,
        manager: Manager,
        settings: AppWrapperSettings,
        admission: AdmissionSettings,
        metrics: JobMetrics,
        logs: LogSaver | None = None,
    ) -> None:
        self._manager, self._settings, self._metrics = manager, settings, metrics
        self._admission, self._logs = admission, logs
        self._dispatcher = dispatcher_steps(metrics, backs_off=settings.back_off)

    def unified(self, jobs: JobFramework) -> None:
        runner, children = self._runner(watch_pods(self._manager))
        life_cycle = LifeCycle(self._dispatcher | runner.steps, runner.clean_up)
        self._add(life_cycle, jobs, children.watches())
        self._report_capacity()

    def dispatcher(self, jobs: JobFramework) -> None:
        self._add(LifeCycle(self._dispatcher, None), jobs)
        self._report_capacity()

    def runner(self) -> None:
        runner, children = self._runner(self._manager.watch(POD, labels=APPWRAPPER, transform=trim))
        ours = (RUNNER_FINALIZER, LEGACY_FINALIZER)
        life_cycle = LifeCycle(runner.steps, runner.clean_up, is_dispatcher=False, removes=ours)
        self._add(life_cycle, self._framework(), children.watches())

    def spoke(self) -> None:
        runner, children = self._runner(watch_pods(self._manager))
        steps = runner.steps | {(WrapperState.NEW, WrapperStep.IDLE): handoff.receive}
        ours = (RUNNER_FINALIZER,)
        life_cycle = LifeCycle(steps, runner.clean_up, is_dispatcher=False, adds=ours)
        self._add(life_cycle, self._framework(), children.watches())
        self._report_capacity()

    def hub(self, namespaces: Sequence[str], teams: admission.Teams) -> None:
        manager, ours = self._manager, (DISPATCHER_FINALIZER,)
        if not self._settings.spokes:
            steps = handoff.hub_steps(self._dispatcher)
            jobs = self._framework(reported_queue(manager, self._admission, teams))
            self._add(LifeCycle(steps, None, adds=ours, clean_up_for=()), jobs)
            return
        queue = MultiClusterQueue(self._admission, teams)
        spokes = Spokes(manager, self._settings.spokes)
        hub = Hub(spokes, self._dispatcher)
        life_cycle = LifeCycle(hub.steps, hub.clean_up, adds=ours, clean_up_for=ours)
        jobs = self._framework(queue, list(spokes.clusters.values()))
        spokes.wake_on_change(self._add(life_cycle, jobs, spokes.watches()))
        for cluster in spokes.clusters.values():
            its_queue, has_other_manager = (
                queue.follow(manager, cluster),
                partial(has_a_job_on, cluster),
            )
            Gates(
                manager, its_queue, namespaces, cluster=cluster, has_other_manager=has_other_manager
            )

    def _runner(self, pods: Informer) -> tuple[Runner, Children]:
        children = Children(self._manager, self._settings, pods)
        return Runner(children, self._settings), children

    def _framework(
        self, queue: MultiClusterQueue | None = None, spokes: Sequence[Cluster] = ()
    ) -> JobFramework:
        """A runner files no claims, so its queue needs no clusters."""
        queue = queue or MultiClusterQueue(self._admission)
        return JobFramework(self._manager, queue, self._metrics, spokes, self._logs)

    def _add(
        self,
        life_cycle: LifeCycle,
        jobs: JobFramework,
        watches: Sequence[Watch] = (),
    ) -> Controller:
        manager, settings = self._manager, self._settings
        adapter = WrapperAdapter(life_cycle, jobs.queue.settings, settings.allows)
        added = jobs.add(adapter, name="appwrapper", watches=watches, workers=settings.workers)
        if life_cycle.is_dispatcher:
            metrics = WrapperMetrics(self._metrics, added.claims.admitted_shape)
            manager.watch(AppWrapper).subscribe(metrics.on_wrapper)
            if isinstance(jobs.queue, AdmissionQueue):  # a hub's AppWrappers have no pods here
                watch_pods(manager).subscribe(metrics.on_pod)
        return adapter.controller

    def _report_capacity(self) -> None:
        reporter = CapacityReporter(self._manager, self._settings.cluster_info_interval)
        self._metrics.add_gauges(lambda: capacity_gauges(reporter.by_node()))


def runner_permissions(settings: AppWrapperSettings) -> list[Permission]:
    verbs = [*READ, "create", "patch", "delete"]  # patch is to adopt what MCAD made
    return [
        # Some clusters ask this of whoever sets blockOwnerDeletion in an owner reference.
        allow(AppWrapper, ["update"], subresource="finalizers"),
        allow(POD, [*READ, "delete"]),
        kubelet_errors.PERMISSION,
        *(allow(kind.served, verbs) for kind in settings.allowed_kinds),
    ]


def hub_permissions(settings: AppWrapperSettings) -> list[Permission]:
    return [] if settings.spokes else [allow(ClusterInfo, READ)]


def spoke_access_permissions(settings: AppWrapperSettings) -> list[Permission]:
    """Those of a hub on a spoke, whose admission policy takes it for the author of each copy."""
    return [
        *admission.PERMISSIONS,
        *gates.PERMISSIONS,
        allow(AppWrapper, [*READ, "create", "delete"]),
        allow(admission.VOLUME_CLAIM, ["delete"]),
        *(allow(kind.served, ["create"]) for kind in settings.allowed_kinds),
    ]
