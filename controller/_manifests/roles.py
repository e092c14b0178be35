"""RBAC permissions, and the ClusterRole that grants them."""

from collections.abc import Iterable
from typing import NamedTuple

from controller._objects.kinds import Json
from controller._objects.models import AnyKind, kind_of

READ = ("get", "list", "watch")
WRITE = ("create", "update", "patch", "delete")


class Permission(NamedTuple):
    group: str
    resource: str
    verbs: tuple[str, ...]


RECORD = Permission("events.k8s.io", "events", ("create", "patch"))
"""What `ctx.events` needs."""
ELECT = Permission("coordination.k8s.io", "leases", ("get", "create", "update"))
"""What leader election needs, in the namespace of its Lease."""
REVIEW = (
    Permission("authentication.k8s.io", "tokenreviews", ("create",)),
    Permission("authorization.k8s.io", "subjectaccessreviews", ("create",)),
)
"""What `SecureMetrics` needs, cluster-wide."""


def allow(kind: AnyKind, verbs: Iterable[str], *, subresource: str = "") -> Permission:
    if isinstance(verbs, str):  # Each letter of a string would become a verb.
        raise TypeError(f"allow takes a list of verbs: write [{verbs!r}]")
    plain = kind_of(kind)
    if plain.plural is None:
        raise ValueError(f"a role needs the plural of {plain}: pass Kind(..., plural=...)")
    resource = f"{plain.plural}/{subresource}" if subresource else plain.plural
    return Permission(plain.group, resource, tuple(verbs))


def cluster_role(name: str, permissions: Iterable[Permission]) -> Json:
    """One rule for each group and set of verbs, in a stable order."""
    verbs: dict[tuple[str, str], set[str]] = {}
    for permission in permissions:
        verbs.setdefault((permission.group, permission.resource), set()).update(permission.verbs)
    resources: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for (group, resource), allowed in sorted(verbs.items()):
        resources.setdefault((group, tuple(sorted(allowed))), []).append(resource)
    return {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": name},
        "rules": [
            {"apiGroups": [group], "resources": names, "verbs": list(allowed)}
            for (group, allowed), names in resources.items()
        ],
    }
