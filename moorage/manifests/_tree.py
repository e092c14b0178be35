"""The generated part of `config/`, laid out and named as kubebuilder does."""

from pathlib import Path

import yaml

from controller import Json
from controller.manifests import to_yaml
from moorage.manifests._chart import chart
from moorage.manifests._crds import crds
from moorage.manifests._deployment import deployment, webhook
from moorage.manifests._names import DEFAULT_IMAGE, GENERATED, LABELS, NAMESPACE
from moorage.manifests._policy import policy
from moorage.manifests._rbac import rbac
from moorage.manifests._settings import CONFIG_MAP, FILE
from moorage.manifests._tenants import tenant_roles
from moorage.settings import Settings

_HEADER = f"# {GENERATED}\n"
_FILES = {
    "Namespace": "namespace.yaml",
    "ServiceAccount": "service_account.yaml",
    "ClusterRole": "role.yaml",
    "ClusterRoleBinding": "role_binding.yaml",
    "Role": "leader_election_role.yaml",
    "RoleBinding": "leader_election_role_binding.yaml",
    "Deployment": "manager.yaml",
    "PodDisruptionBudget": "disruption_budget.yaml",
    "Service": "metrics_service.yaml",
}


def files(root: Path) -> dict[str, str]:
    """The text of each path, for the default settings. `root` has the hand-written files."""
    settings = Settings()
    bases = {
        f"bases/{each['spec']['group']}_{each['spec']['names']['plural']}.yaml": [each]
        for each in crds()
    }
    # The tenants' roles are here and not in rbac, so that nobody gets them without the policy.
    guarded = {"policy.yaml": policy(settings), "tenant_roles.yaml": tenant_roles()}
    parts = [f"../{name}" for name in ("crd", "policy", "rbac", "manager", "webhook")]
    return {
        **_folder("crd", bases),
        **_folder("policy", guarded),
        **_folder("rbac", _by_kind(rbac(settings))),
        **_manager(settings),
        **_folder("webhook", {"manifests.yaml": webhook(settings)}),
        **_folder("default", {}, resources=parts),
        **{f"chart/{path}": text for path, text in chart(root).items()},
    }


def write(root: Path) -> None:
    wanted = {root / path: text for path, text in files(root).items()}
    for path in filter(Path.is_file, root.rglob("*")):
        if path not in wanted and GENERATED.encode() in path.read_bytes().partition(b"\n")[0]:
            path.unlink()  # Its resource was renamed or removed.
    for path, text in wanted.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="\n")


def _manager(settings: Settings) -> dict[str, str]:
    """Here kustomize makes the ConfigMap, and adds a hash of its own to the name."""
    settings_map, *objects = deployment(settings, DEFAULT_IMAGE)
    generator = {
        "name": CONFIG_MAP,
        "namespace": NAMESPACE,
        "files": [FILE],
        "options": {"labels": LABELS},
    }
    texts = _folder("manager", _by_kind(objects), configMapGenerator=[generator])
    hashed = settings_map["metadata"]["name"]
    texts = {path: text.replace(hashed, CONFIG_MAP) for path, text in texts.items()}
    return texts | {f"manager/{FILE}": _HEADER + settings_map["data"][FILE]}


def _by_kind(objects: list[Json]) -> dict[str, list[Json]]:
    grouped: dict[str, list[Json]] = {}
    for each in objects:
        prefix = "metrics_auth_" if each["metadata"]["name"].endswith("-metrics-auth") else ""
        grouped.setdefault(prefix + _FILES[each["kind"]], []).append(each)
    return grouped


def _folder(name: str, objects: dict[str, list[Json]], **more: object) -> dict[str, str]:
    kustomization = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": list(objects),
        **more,
    }
    texts = {path: to_yaml(each) for path, each in objects.items()}
    texts["kustomization.yaml"] = yaml.safe_dump(kustomization, sort_keys=False)
    return {f"{name}/{path}": _HEADER + text for path, text in texts.items()}
