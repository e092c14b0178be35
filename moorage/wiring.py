"""Puts the reconcilers together. The CRDs and the manager's role follow from what is named here."""

from collections.abc import Sequence

from controller import Connection, Manager, Resource
from controller.manifests import Permission
from moorage.settings import Settings
from reconcilers import admission, appwrapper

RESOURCES: tuple[type[Resource], ...] = (appwrapper.AppWrapper, appwrapper.ClusterInfo)


def permissions(settings: Settings) -> list[Permission]:
    return [*admission.PERMISSIONS, *appwrapper.permissions(settings.app_wrapper)]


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
    return manager
