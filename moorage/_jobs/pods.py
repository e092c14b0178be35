"""Reads the role and the attempt of a job's pods, and selects the logs that a user asks for."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Protocol, TypeVar

from controller import Json
from mappers.labels import PLUGIN, labels_of
from moorage._jobs.job import JobView
from reconcilers.pods import POD, container_statuses, is_terminating, phase
from reconcilers.times import created_at
from reconcilers.workloads.pod_identity import index_of, main_container, role_of


class Selectable(Protocol):
    """A pod that exists, or one whose logs were saved."""

    name: str
    index: int | None
    attempt: int
    created: int
    role: str

    @property
    def container(self) -> str: ...

    @property
    def containers(self) -> list[str]: ...


P = TypeVar("P", bound=Selectable)


class PodView:
    def __init__(self, obj: Json, job: JobView) -> None:
        labels = labels_of(obj)
        self.obj = obj
        self.name: str = obj["metadata"]["name"]
        self.uid: str = obj["metadata"].get("uid", "")
        self.created = int(created_at(obj))
        self.node: str = obj["spec"].get("nodeName", "")
        self.index = index_of(obj)
        self.attempt = job.attempt_of(obj)
        self.failed = phase(obj) == "Failed"
        self.is_alone = labels.get(PLUGIN) == "pod" or job.kind.name == POD.name
        """Whether its job never has another pod at the same time."""

        names = [each["name"] for each in obj["spec"]["containers"]]
        self.containers = names + [each["name"] for each in obj["spec"].get("initContainers", ())]
        self.container = main_container(obj, job.spec.get("primaryContainer"))
        self.role = role_of(obj)

    @property
    def state(self) -> str:
        """The STATUS that `kubectl get pods` would show."""
        if is_terminating(self.obj):
            return "Terminating"
        if self.obj["spec"].get("schedulingGates"):
            return "SchedulingGated"
        for status in container_statuses(self.obj):
            if reason := status.get("state", {}).get("waiting", {}).get("reason"):
                return str(reason)
        return phase(self.obj)

    def restart_count(self, container: str) -> int | None:
        """Returns how often the container has restarted, or None while it has no log."""
        for status in container_statuses(self.obj):
            state = status.get("state", {})
            ran = "running" in state or "terminated" in state or status.get("lastState")
            if status["name"] == container and ran:
                return int(status.get("restartCount", 0))
        return None


@dataclass(frozen=True)
class LogSelection:
    """The flags of `logs`."""

    attempt: int | None = None
    index: int | None = None
    role: str | None = None

    def __str__(self) -> str:
        return " ".join(f"--{k} {v}" for k, v in asdict(self).items() if v is not None)


def pods_of(job: JobView, objects: Iterable[Json]) -> list[PodView]:
    return in_order(PodView(obj, job) for obj in objects if job.owns(obj))


def in_order(pods: Iterable[P]) -> list[P]:
    return sorted(pods, key=lambda p: (p.index or 0, p.attempt, len(p.name), p.name, p.created))


def roles_of(pods: Iterable[Selectable]) -> list[str]:
    """The names by which a `LogSelection` can choose among them: their roles and containers."""
    return sorted({role for pod in pods for role in (pod.role, *pod.containers) if role})


def choose(pods: Sequence[P], selection: LogSelection) -> list[tuple[P, str]]:
    """Returns pods, each with a container. The default is the latest attempt of each index."""
    latest = {pod.index: pod.attempt for pod in pods}
    return [
        (
            pod,
            selection.role
            if selection.role and selection.role in pod.containers
            else pod.container,
        )
        for pod in pods
        if selection.index in (None, pod.index)
        if pod.attempt == (latest[pod.index] if selection.attempt is None else selection.attempt)
        if selection.role in (None, pod.role, *pod.containers)
    ]
