"""A plugin: a config model and two pure functions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from controller import Json, Kind, Model
from reconcilers.api.task import Task
from reconcilers.jobs.kubelet_errors import KubeletErrors
from reconcilers.task.phases import Phase
from reconcilers.task.settings import RemoteClusterSettings, TaskSettings
from reconcilers.workloads import PodSet, pod_sets

Config = TypeVar("Config", bound=Model)


@dataclass(frozen=True)
class Attempt:
    """All that goes into one attempt's object."""

    task: Task
    number: int
    name: str
    """For the object. It is a DNS-1035 label within the plugin's `longest_name`."""
    kind: Kind
    """The plugin's kind, in the version that the cluster prefers."""
    interruptible: bool
    settings: TaskSettings
    base_template: Json | None = None
    """The `template` of the core/v1 PodTemplate that lies under the pod."""

    index: int | None = None
    """Of a member of an array, whose `number` counts its own retries."""
    inputs: Callable[[str], str] | None = None
    """Gives the word for an input, once the Task's `inputsUri` has been read."""
    checkpointed: int | None = None
    """The number of the latest attempt that left a checkpoint."""
    config: Model | None = None
    """The plugin's block, if it has been read already: an array reads it once for all members."""

    @property
    def run(self) -> str:
        """The label value that ties its pods to its claim on the queue."""
        return (
            self.task.run
            if self.index is None
            else f"{self.task.run}-{self.index:05}-{self.number}"
        )

    @property
    def primary_container(self) -> str:
        spec = self.task.spec
        return (spec.container.name if spec.container else spec.primary_container) or self.name


@dataclass(frozen=True)
class Observation:
    """An attempt as it is now. Its object lacks its pod templates."""

    attempt: Attempt
    obj: Json
    pods: Sequence[Json]
    """Those of this attempt, by name."""
    now: float
    """Seconds since the epoch."""
    lost_pods: Sequence[Json] = ()
    """Pods of it that had started and were deleted, each as it was when its deletion began."""
    kubelet_errors: KubeletErrors = field(default_factory=KubeletErrors)
    started_at: float = 0.0
    """When the attempt started, by the same clock as `now`. The cluster's clock may differ."""

    def counted_from(self, time: float) -> float:
        """When a wait began that the cluster dates to `time`. Our clock may be ahead of its own."""
        return max(time, self.started_at)


@dataclass(frozen=True)
class Plugin(Generic[Config]):
    """Name one under the entry point group `moorage.plugins`."""

    name: str
    """Its key in a Task's spec: a word in camelCase."""
    config: type[Config]
    """What stands under that key. It becomes part of the CRD."""
    kind: Kind
    """What it creates, with the plural. `group/*` leaves the version to discovery."""
    build: Callable[[Config, Attempt], Json]
    """Gives the object, or raises `BadSpec`. We fill in its name, labels and owner."""
    phase: Callable[[Observation], Phase]
    longest_name: int = 63
    pod_sets: Callable[[Json], Iterable[PodSet]] = pod_sets
    """For the queue. By default, each pod template counts as the `replicas` beside it."""
    default_version: str = "v1"
    """For `moorage render`, which has no cluster to ask."""
    remote_cluster: Callable[[TaskSettings], RemoteClusterSettings | None] = lambda settings: None
    """Finds in the settings another cluster for its attempts to run on."""
    needs_isolation: Callable[[TaskSettings], bool] = lambda settings: False
    """Whether a NetworkPolicy must keep other namespaces away from its pods."""
    service: Callable[[Config, Attempt], Json | None] | None = None
    """Gives the spec of a Service, or None. It gets the attempt's name, and ends with it."""

    @property
    def default_kind(self) -> Kind:
        version = self.kind.api_version.replace("*", self.default_version)
        return Kind(version, self.kind.name, self.kind.plural)
