"""What the controller that has made a pod says about it, and does when it goes."""

from controller import Json
from mappers.labels import labels_of

JOB_TRACKING = "batch.kubernetes.io/job-tracking"
"""A Job counts a deleted pod as a failure if, and only if, the pod has this finalizer."""

JOB_INDEX = "batch.kubernetes.io/job-completion-index"
"""The label, and the annotation, that holds the index of a pod of an Indexed Job."""

_INDEX_LABELS = (
    JOB_INDEX,
    "apps.kubernetes.io/pod-index",
    "training.kubeflow.org/replica-index",
)
_JOB_SET = "jobset.sigs.k8s.io/"
_UNFORESEEN = (
    *_INDEX_LABELS,
    *("statefulset.kubernetes.io/", f"{_JOB_SET}job-", "dask.org/", "ray.io/identifier"),
)
_REPLACING = {"Job", "ReplicaSet", "StatefulSet", "RayCluster", "PyTorchJob", "MPIJob"}


def rank_of(pod: Json) -> tuple[int, int, int] | None:
    """Its index within its group, the number of that group, and how many groups there are."""
    labels = labels_of(pod)
    index = next((labels[name] for name in _INDEX_LABELS if name in labels), "")
    group = labels.get(f"{_JOB_SET}job-index", "0")
    groups = labels.get(f"{_JOB_SET}replicatedjob-replicas", "1")
    if not all(each.isdecimal() for each in (index, group, groups)):
        return None
    return int(index), int(group), max(int(groups), 1)


def is_unforeseen_label(key: str) -> bool:
    """Whether a controller adds it to pods with a value that their template does not show."""
    return key.startswith(_UNFORESEEN)


def is_replaced_if_deleted(pod: Json) -> bool:
    owners = pod["metadata"].get("ownerReferences") or ()
    return any(each.get("controller") and each["kind"] in _REPLACING for each in owners)
