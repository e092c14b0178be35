"""The manager's identity, and no more rights than its settings call for."""

from controller import Json
from controller.manifests import ELECT, READ, REVIEW, Permission, allow, cluster_role
from moorage import wiring
from moorage.manifests._names import ACCOUNT, NAMESPACE, metadata, name_for
from moorage.settings import Settings
from reconcilers.admission import CLUSTER_WIDE
from reconcilers.appwrapper.wiring import spoke_access_permissions

HUB_ACCOUNT = f"{ACCOUNT}-hub"
_GROUP = "rbac.authorization.k8s.io"
_EVERYWHERE = ""
_READ_EVERYWHERE = {(kind.group, kind.plural) for kind in CLUSTER_WIDE}
_OF_QUEUES = {("moorage.dev", "queues"), ("moorage.dev", "queues/status")}
_POD_SECURITY = {
    f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "audit", "warn")
}


def scopes(settings: Settings, *, optional: bool = False) -> dict[str, list[Permission]]:
    """What the manager needs in each namespace, and under "" what it needs cluster-wide.

    With `optional`, it returns instead what the manager uses but can run without.
    """
    of = wiring.optional_permissions if optional else wiring.permissions
    return _scoped(of(settings), settings)


def _scoped(permissions: list[Permission], settings: Settings) -> dict[str, list[Permission]]:
    needed: dict[str, list[Permission]] = {_EVERYWHERE: []}
    for group, resource, verbs in permissions:
        for verb in verbs:
            is_read = verb in READ and (group, resource) in _READ_EVERYWHERE
            is_wide = is_read or (group, resource) in _OF_QUEUES
            for namespace in (() if is_wide else settings.namespaces) or [_EVERYWHERE]:
                needed.setdefault(namespace, []).append(Permission(group, resource, (verb,)))
    return needed


def rbac(settings: Settings) -> list[Json]:
    """Returns the objects in the order to apply them."""
    namespace = metadata(NAMESPACE)
    namespace["labels"] |= _POD_SECURITY
    name, elections = name_for(settings), settings.leader_election_namespace or NAMESPACE
    used = [*wiring.permissions(settings), *wiring.optional_permissions(settings)]
    objects: list[Json] = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": namespace},
        *_account(name, _scoped(used, settings), _read_own_crds()),
        *_grant(f"{name}-leader-election", elections, [ELECT], name),
    ]
    # This role is apart from the manager's, so that an overlay with plain metrics can leave it out.
    if settings.secures_metrics(in_pod=True):
        objects += _grant(f"{name}-metrics-auth", _EVERYWHERE, list(REVIEW), name)
    if settings.mode == "runner" and settings.multicluster:  # The hub connects as this account.
        of_hub = _scoped(spoke_access_permissions(settings.app_wrapper), settings)
        objects += _account(HUB_ACCOUNT, of_hub)
    return objects


def _account(name: str, needed: dict[str, list[Permission]], *rules: Json) -> list[Json]:
    objects: list[Json] = [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(name, NAMESPACE)}
    ]
    for scope, permissions in needed.items():
        role, binding = _grant(name, scope, permissions, name)
        if scope == _EVERYWHERE:
            role["rules"] += rules
        objects += role, binding
    return objects


def _grant(
    name: str, namespace: str, permissions: list[Permission], account: str
) -> tuple[Json, Json]:
    kind = "Role" if namespace else "ClusterRole"
    role = cluster_role(name, permissions) | {"kind": kind, "metadata": metadata(name, namespace)}
    return role, {
        "apiVersion": f"{_GROUP}/v1",
        "kind": f"{kind}Binding",
        "metadata": metadata(name, namespace),
        "roleRef": {"apiGroup": _GROUP, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}],
    }


def _read_own_crds() -> Json:
    """Lets the manager check at start whether its CRDs are stale. This rule is optional."""
    ours = [allow(each, ()) for each in wiring.ALL_RESOURCES]
    return {
        "apiGroups": ["apiextensions.k8s.io"],
        "resources": ["customresourcedefinitions"],
        "resourceNames": [f"{each.resource}.{each.group}" for each in ours],
        "verbs": ["get"],
    }
