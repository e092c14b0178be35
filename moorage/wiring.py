"""Puts the reconcilers together. The CRDs and the manager's role follow from what is named here."""

from collections.abc import Collection, Sequence

from controller import Connection, Json, Kind, LeaderElection, Manager, Resource, SecureMetrics
from controller._http import in_cluster
from controller.manifests import Permission, crd
from controller.webhooks import WebhookServer
from moorage.settings import Settings
from reconcilers import admission, reports
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.api.cluster_info import ClusterInfo
from reconcilers.api.queue import Queue, QueueReport
from reconcilers.api.queued import WORKLOADS
from reconcilers.api.saved_logs import SavedLogs
from reconcilers.appwrapper import wiring as wrappers
from reconcilers.jobs import Gates, JobFramework, JobMetrics, gates, logs
from reconcilers.queued import wiring as queued
from reconcilers.queued.strays import enqueue_stray
from reconcilers.queued.webhook import webhooks
from reconcilers.task import Task
from reconcilers.task import wiring as tasks
from reconcilers.task.crd import task_crd
from reconcilers.task.data.logs import StoredLogs
from reconcilers.task.registry import installed

RESOURCES: tuple[type[Resource], ...] = (AppWrapper, ClusterInfo, Task, Queue, QueueReport)
"""The manager needs these kinds, and every tenant may read them."""
ALL_RESOURCES: tuple[type[Resource], ...] = (*RESOURCES, SavedLogs)
SYNC_TIMEOUT_S = 540
"""For the caches of a large cluster to fill."""
# MCAD's names, so that the two never act at once.
_DISPATCHER_LEASE, _RUNNER_LEASE = "f933c2fb.codeflare.dev", "a69497ab.codeflare.dev"


def crds(other_blocks: Collection[str] = ()) -> list[Json]:
    return [
        task_crd(installed(), other_blocks) if each is Task else crd(each) for each in ALL_RESOURCES
    ]


def permissions(settings: Settings) -> list[Permission]:
    needed = [*wrappers.COMMON, queued.MAY_ADMIT]
    if settings.mode != "runner":
        needed += [*admission.PERMISSIONS, *gates.PERMISSIONS, *tasks.permissions(installed())]
        needed += [*reports.PERMISSIONS, *queued.PERMISSIONS]
    if settings.mode != "dispatcher":
        needed += wrappers.runner_permissions(settings.app_wrapper)
    if settings.mode == "dispatcher" and settings.multicluster:
        needed += wrappers.hub_permissions(settings.app_wrapper)
    elif settings.mode != "runner" or settings.multicluster:
        needed += wrappers.REPORTING
    return needed


def optional_permissions(settings: Settings) -> list[Permission]:
    """Without these the manager runs every job, but saves no logs."""
    return list(logs.PERMISSIONS) if settings.logs.save else []


def optional_kinds(settings: Settings) -> list[Kind]:
    """Those that a cluster need not serve."""
    wrapped = [allowed.served for allowed in settings.app_wrapper.allowed_kinds]
    return [*wrapped, *WORKLOADS, *(plugin.kind for plugin in installed().values())]


def lease(settings: Settings) -> str:
    return _RUNNER_LEASE if settings.mode == "runner" else _DISPATCHER_LEASE


def rival_leases(settings: Settings) -> list[str]:
    """Those whose holder does some of the work that these settings would."""
    return [_DISPATCHER_LEASE, _RUNNER_LEASE] if settings.mode == "unified" else [lease(settings)]


def leader_election(settings: Settings) -> LeaderElection | None:
    election = LeaderElection(lease(settings), settings.leader_election_namespace)
    return election if settings.leader_elect else None


def build(
    settings: Settings,
    *,
    connection: Connection | None = None,
    namespaces: Sequence[str] = (),
    metrics_address: str | None = None,
    probe_address: str | None = None,
    election: LeaderElection | None = None,
) -> Manager:
    """`election` takes the place of the one that `leaderElect` asks for."""
    secure = SecureMetrics(
        settings.metrics_cert_path, settings.metrics_cert_name, settings.metrics_cert_key
    )
    as_served = settings.model_copy(update={"metrics_bind_address": metrics_address or ""})
    is_secure = as_served.secures_metrics(in_pod=in_cluster())
    manager = Manager(
        "moorage",
        connection=connection,
        namespaces=namespaces,
        metrics_address=metrics_address,
        secure_metrics=secure if is_secure else None,
        probe_address=probe_address,
        webhook_server=WebhookServer(settings.webhook_bind_address or "0"),
        leader_election=election or leader_election(settings),
        sync_timeout=SYNC_TIMEOUT_S,
    )
    metrics = JobMetrics(manager)
    data = settings.task.data
    store = StoredLogs(data, lambda: manager.is_leader) if data.root else None
    saver = logs.LogSaver(manager, settings.logs, store)
    roles = wrappers.Roles(manager, settings.app_wrapper, settings.admission, metrics, saver)
    if settings.mode == "runner":
        (roles.spoke if settings.multicluster else roles.runner)()
        return manager
    teams = admission.add_teams(manager, settings.admission)
    queue = admission.add_queue(manager, settings.admission, manager, teams)
    reports.Reporter(manager, teams, settings.admission, metrics)
    jobs = JobFramework(manager, queue, metrics, logs=saver)
    Gates(manager, queue, namespaces, enqueue=enqueue_stray)
    if settings.multicluster:
        roles.hub(namespaces, teams)
    else:
        (roles.unified if settings.mode == "unified" else roles.dispatcher)(jobs)
    tasks.setup(jobs, settings.task, installed())
    queued.setup(jobs, queue, settings.queued, namespaces)
    for webhook in webhooks():
        manager.add(webhook)
    return manager
