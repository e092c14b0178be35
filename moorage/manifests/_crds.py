"""The CRDs, as they are installed."""

from controller import Json
from moorage import wiring
from moorage.manifests._names import metadata

# Deleting a CRD deletes every job, which no sync of a repository should be able to do.
_NEVER_PRUNED = {
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


def crds() -> list[Json]:
    definitions = wiring.crds()
    for each in definitions:
        each["metadata"] |= metadata(each["metadata"]["name"])
        each["metadata"].setdefault("annotations", {}).update(_NEVER_PRUNED)
    return definitions
