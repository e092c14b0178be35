"""Puts the reconcilers together. The CRDs and the manager's role follow from what is named here."""

from collections.abc import Sequence

from controller import Connection, Json, Kind, Manager, Resource
from controller.manifests import Permission, crd
from moorage.settings import Settings
from reconcilers import admission, appwrapper
from reconcilers.task import Task
from reconcilers.task import wiring as tasks
from reconcilers.task.crd import task_crd
from reconcilers.task.registry import installed

RESOURCES: tuple[type[Resource], ...] = (appwrapper.AppWrapper, appwrapper.ClusterInfo, Task)


def crds() -> list[Json]:
    return [task_crd(installed()) if each is Task else crd(each) for each in RESOURCES]


def permissions(settings: Settings) -> list[Permission]:
    return [
        *admission.PERMISSIONS,
        *appwrapper.permissions(settings.app_wrapper),
        *tasks.permissions(installed()),
    ]


def optional_kinds(settings: Settings) -> list[Kind]:
    """Those that a cluster need not serve."""
    wrapped = [allowed.served for allowed in settings.app_wrapper.allowed_kinds]
    return [*wrapped, *(plugin.kind for plugin in installed().values())]


def build(
    settings: Settings,
    *,
    connection: Connection | None = None,
    namespaces: Sequence[str] = (),
    metrics_address: str | None = None,
    probe_address: str | None = None,
) -> Manager:
    manager = Manager(
        "moorage",
        connection=connection,
        namespaces=namespaces,
        metrics_address=metrics_address,
        probe_address=probe_address,
    )
    queue = admission.Queue(manager, settings.admission)
    appwrapper.setup(manager, queue, settings.app_wrapper)
    tasks.setup(manager, queue, settings.task, installed())
    return manager
