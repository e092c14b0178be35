"""Roles that give a namespace's editors and viewers their rights on jobs."""

from controller import Json
from controller.manifests import READ, WRITE, Permission, allow, cluster_role
from moorage import wiring
from moorage.manifests._names import metadata
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.api.saved_logs import SavedLogs
from reconcilers.task import Task


def tenant_roles() -> list[Json]:
    """These roles are safe only together with the admission policy.

    Nobody gets to write a status, which would skip the queue, or to create a ClusterInfo, which
    would tell them of the nodes. Nor may anybody write a Queue, or a QueueReport, whose usage
    decides their share. A Queue has no namespace, so only a ClusterRoleBinding lets one read it.

    Saved logs have a role of their own. The built-in roles can read pods' logs already, but someone
    who is bound directly to one of the other two cannot.
    """
    read = [allow(each, READ) for each in wiring.RESOURCES]
    write = [allow(each, [*WRITE, "deletecollection"]) for each in (AppWrapper, Task)]
    return [
        _role("moorage-edit", read + write, "edit", "admin"),
        _role("moorage-view", read, "view"),
        _role("moorage-logs", [allow(SavedLogs, READ)], "view", "edit", "admin"),
    ]


def _role(name: str, permissions: list[Permission], *into: str) -> Json:
    own = metadata(name)
    own["labels"] |= {f"rbac.authorization.k8s.io/aggregate-to-{each}": "true" for each in into}
    return cluster_role(name, permissions) | {"metadata": own}
