"""Manifests that follow from the code: CRDs from models, and roles from what is used."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import yaml

from controller._crd import Rule, crd
from controller._kinds import Json
from controller._models import AnyKind, kind_of

__all__ = [
    "ELECT",
    "READ",
    "RECORD",
    "REVIEW",
    "WRITE",
    "Permission",
    "Rule",
    "allow",
    "cluster_role",
    "crd",
    "to_yaml",
]

READ = ("get", "list", "watch")
WRITE = ("create", "update", "patch", "delete")

# Text that PyYAML would leave bare, and that kubectl would then read as a boolean or a number.
_AMBIGUOUS = r"[yYnN]|[-+]?(0[bBoOxX][0-9a-fA-F_]+|[0-9_.]+([eE][-+]?[0-9]+)?)"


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
    if isinstance(verbs, str):  # each letter would become a verb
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


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        quoted = tag.endswith(":str") and re.fullmatch(_AMBIGUOUS, value)
        return super().represent_scalar(tag, value, "'" if quoted else style)


def to_yaml(objects: Iterable[Json]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, explicit_start=True, width=100)
