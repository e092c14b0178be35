"""What Moorage puts in a cluster. `python -m moorage.manifests FOLDER` writes it as files.

_crds        the resources
_policy      what tenants may ask for, and _tenants their roles. _queued_policy guards labelled jobs
_rbac        the manager's identity and rights
_deployment  its pods and its webhook, and _settings their ConfigMap
_tree        all of that as files for kustomize, and _chart as a Helm chart
"""

from controller import Json
from moorage.manifests._crds import crds
from moorage.manifests._deployment import deployment, webhook
from moorage.manifests._names import ACCOUNT, LABELS, NAMESPACE, PRUNE, name_for
from moorage.manifests._policy import IN_FORCE, policy, probes
from moorage.manifests._rbac import rbac, scopes
from moorage.manifests._tenants import tenant_roles
from moorage.settings import Settings

__all__ = [
    "ACCOUNT",
    "IN_FORCE",
    "LABELS",
    "NAMESPACE",
    "PRUNE",
    "crds",
    "deployment",
    "everything",
    "name_for",
    "policy",
    "probes",
    "rbac",
    "scopes",
    "tenant_roles",
    "webhook",
]


def everything(settings: Settings, image: str | None = None) -> list[Json]:
    """Returns the objects in the order to apply them. With no image, there is no Deployment."""
    pods = [] if image is None else [*deployment(settings, image), *webhook(settings)]
    return [*crds(), *policy(settings), *tenant_roles(), *rbac(settings), *pods]
