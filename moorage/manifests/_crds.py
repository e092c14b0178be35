"""The CRDs, as they are installed."""

from collections.abc import Collection

from controller import Json
from moorage import wiring
from moorage.manifests._names import metadata

# Deleting a CRD deletes every job, which no sync of a repository should be able to do.
_NEVER_PRUNED = {
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


def crds(other_blocks: Collection[str] = ()) -> list[Json]:
    """`other_blocks` names plugins that a cluster has, and that may be missing here."""
    definitions = wiring.crds(other_blocks)
    for each in definitions:
        each["metadata"] |= metadata(each["metadata"]["name"])
        each["metadata"].setdefault("annotations", {}).update(_NEVER_PRUNED)
    return definitions
