"""Which part of its job a pod is: its index, its role, and the container of its program."""

import re

from controller import Json
from mappers.labels import INDEX, annotations_of, labels_of
from reconcilers.pods import DEFAULT_CONTAINER, failed_containers
from reconcilers.workloads.pods import JOB_INDEX

RAY_SUBMITTER = "ray-job-submitter"  # This names a container, since its pod has no role label.
_ROLE_LABELS = (
    "dask.org/component",
    "ray.io/node-type",
    "training.kubeflow.org/replica-type",
    "training.kubeflow.org/job-role",
    "jobset.sigs.k8s.io/replicatedjob-name",
)


def index_of(pod: Json) -> int | None:
    labels = labels_of(pod)
    return label_number(labels.get(INDEX) or labels.get(JOB_INDEX, ""))


def role_of(pod: Json) -> str:
    labels = labels_of(pod)
    roles = (labels[key].lower() for key in _ROLE_LABELS if key in labels)
    return next(roles, "submitter" if _program(pod) == RAY_SUBMITTER else "")


def main_container(pod: Json, primary: str | None = None) -> str:
    """The container whose log is shown: the program's, unless an init container has failed."""
    names = [each["name"] for each in pod["spec"]["containers"]]
    broken = (name for name, _ in failed_containers(pod) if name not in names)
    return next(broken, _program(pod, primary))


def _program(pod: Json, primary: str | None = None) -> str:
    names = [each["name"] for each in pod["spec"]["containers"]]
    preferred = annotations_of(pod).get(DEFAULT_CONTAINER), primary, names[0]
    return str(next(name for name in preferred if name in names))


def label_number(label: str) -> int | None:
    return int(label) if re.fullmatch(r"[0-9]+", label) else None
