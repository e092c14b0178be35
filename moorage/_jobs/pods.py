"""A job's pods: what part each plays, and which of their logs a user means. Pure."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from controller import Json
from mappers.labels import ATTEMPT, INDEX, RUN, labels_of
from moorage._jobs.job import Job
from reconcilers.pods import container_statuses, failed_containers, is_terminating, phase

_ROLE_LABELS = (
    "dask.org/component",
    "ray.io/node-type",
    "training.kubeflow.org/replica-type",
    "training.kubeflow.org/job-role",
)
_RAY_SUBMITTER = "ray-job-submitter"  # a container; its pod has no label for it
_JOB_INDEX = "batch.kubernetes.io/job-completion-index"
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


class Pod:
    def __init__(self, obj: Json, job: Job) -> None:
        labels = labels_of(obj)
        self.obj = obj
        self.name: str = obj["metadata"]["name"]
        self.node: str = obj["spec"].get("nodeName", "")
        self.index = _number(labels.get(INDEX) or labels.get(_JOB_INDEX, ""))
        run = labels.get(RUN, "").rpartition("-")[2]
        self.attempt = _number(labels.get(ATTEMPT, "") if job.is_task else run) or 0
        self.failed = phase(obj) == "Failed"

        names = [each["name"] for each in obj["spec"]["containers"]]
        self.containers = names + [each["name"] for each in obj["spec"].get("initContainers", ())]
        annotated = (obj["metadata"].get("annotations") or {}).get(_DEFAULT_CONTAINER)
        preferred = annotated, job.spec.get("primaryContainer"), names[0]
        main = str(next(name for name in preferred if name in names))
        broken = (name for name, _ in failed_containers(obj) if name not in names)
        self.container: str = next(broken, main)
        """The one whose log tells most: the program's, unless an init container has failed."""
        roles = (labels[key].lower() for key in _ROLE_LABELS if key in labels)
        self.role = next(roles, "submitter" if main == _RAY_SUBMITTER else "")

    @property
    def state(self) -> str:
        """As `kubectl get pods` says it."""
        if is_terminating(self.obj):
            return "Terminating"
        for status in container_statuses(self.obj):
            if reason := status.get("state", {}).get("waiting", {}).get("reason"):
                return str(reason)
        return phase(self.obj)

    def life(self, container: str) -> int | None:
        """How often it has restarted, or None while it has no log."""
        for status in container_statuses(self.obj):
            state = status.get("state", {})
            ran = "running" in state or "terminated" in state or status.get("lastState")
            if status["name"] == container and ran:
                return int(status.get("restartCount", 0))
        return None


@dataclass(frozen=True)
class Choice:
    """The flags of `logs`."""

    attempt: int | None = None
    index: int | None = None
    role: str | None = None

    def __str__(self) -> str:
        return " ".join(f"--{k} {v}" for k, v in asdict(self).items() if v is not None)


def pods_of(job: Job, objects: Iterable[Json]) -> list[Pod]:
    pods = (Pod(obj, job) for obj in objects if job.owns(obj))
    return sorted(pods, key=lambda pod: (pod.index or 0, pod.attempt, len(pod.name), pod.name))


def choose(pods: list[Pod], choice: Choice) -> list[tuple[Pod, str]]:
    """Each with a container. By default, of the latest attempt of each index."""
    latest = {pod.index: pod.attempt for pod in pods}
    return [
        (pod, choice.role if choice.role and choice.role in pod.containers else pod.container)
        for pod in pods
        if choice.index in (None, pod.index)
        if pod.attempt == (latest[pod.index] if choice.attempt is None else choice.attempt)
        if choice.role in (None, pod.role, *pod.containers)
    ]


def _number(label: str) -> int | None:
    return int(label) if re.fullmatch(r"[0-9]+", label) else None
