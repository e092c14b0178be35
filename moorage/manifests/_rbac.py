"""The manager's identity, and no more rights than its settings call for."""

from controller import Json
from controller.manifests import ELECT, READ, Permission, allow, cluster_role
from moorage import wiring
from moorage.manifests._names import ACCOUNT, NAMESPACE, metadata
from moorage.settings import Settings

ELECTION = f"{ACCOUNT}-leader-election"

_GROUP = "rbac.authorization.k8s.io"
_EVERYWHERE = ""
# Admission must see every node and every pod on it, whichever namespaces are served.
_READ_EVERYWHERE = {("", "nodes"), ("", "pods")}
_REVIEW_GROUPS = {"authentication.k8s.io", "authorization.k8s.io"}  # they have no namespace
_POD_SECURITY = {
    f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "audit", "warn")
}


def scopes(settings: Settings) -> dict[str, list[Permission]]:
    """What the manager needs in each namespace, and under "" what it needs cluster-wide."""
    needed: dict[str, list[Permission]] = {_EVERYWHERE: []}
    for group, resource, verbs in wiring.permissions(settings):
        for verb in verbs:
            is_wide = group in _REVIEW_GROUPS or (
                verb in READ and (group, resource) in _READ_EVERYWHERE
            )
            for namespace in (() if is_wide else settings.namespaces) or [_EVERYWHERE]:
                needed.setdefault(namespace, []).append(Permission(group, resource, (verb,)))
    return needed


def rbac(settings: Settings) -> list[Json]:
    """In an order in which they can be applied."""
    namespace = metadata(NAMESPACE)
    namespace["labels"] |= _POD_SECURITY
    objects: list[Json] = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": namespace},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(ACCOUNT, NAMESPACE)},
    ]
    for scope, permissions in scopes(settings).items():
        role, binding = _grant(ACCOUNT, scope, permissions)
        if scope == _EVERYWHERE:
            role["rules"].append(_read_own_crds())
        objects += role, binding
    return [*objects, *_grant(ELECTION, settings.leader_election_namespace or NAMESPACE, [ELECT])]


def _grant(name: str, namespace: str, permissions: list[Permission]) -> tuple[Json, Json]:
    kind = "Role" if namespace else "ClusterRole"
    role = cluster_role(name, permissions) | {"kind": kind, "metadata": metadata(name, namespace)}
    return role, {
        "apiVersion": f"{_GROUP}/v1",
        "kind": f"{kind}Binding",
        "metadata": metadata(name, namespace),
        "roleRef": {"apiGroup": _GROUP, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": NAMESPACE}],
    }


def _read_own_crds() -> Json:
    """To tell at start whether they are stale. The manager runs without it, too."""
    ours = [allow(each, ()) for each in wiring.RESOURCES]
    return {
        "apiGroups": ["apiextensions.k8s.io"],
        "resources": ["customresourcedefinitions"],
        "resourceNames": [f"{each.resource}.{each.group}" for each in ours],
        "verbs": ["get"],
    }
