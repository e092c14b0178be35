"""What the queue is told of a job, and what it answers."""

from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf
from typing import TypeAlias

from controller import Key
from reconcilers.admission.shapes import Shape, TopologyLabels
from reconcilers.api.codes import RequeueReason, WaitReason
from reconcilers.api.job import Placement

MOST_PINS = 3
"""How often a job's pins may fail before its nodes become preferences."""


class Stage(Enum):
    WAITING = auto()
    ADMITTED = auto()
    ENDED = auto()
    """It starts no more pods, and what it has stays for now."""
    RELEASING = auto()
    """Its pods are being deleted."""


@dataclass(frozen=True, slots=True)
class Claim:
    """One attempt of one gang. Times are seconds since the epoch.

    A job whose pods start independently, as an array's do, makes a claim for each. They share an
    age and a UID, so they keep the job's place, and one shape, so a cycle tries them once.
    """

    id: Key
    """Its namespace, and the value of the run label on its pods."""
    title: str
    """How messages name it: `AppWrapper team/train`."""
    shape: Shape
    stage: Stage
    priority: int
    created: float
    uid: str
    since: float
    """When it entered this stage."""
    job: tuple[str, str] = ("", "")
    """The kind and the name."""
    time_limit: float = 0.0
    """While it waits, or asks for an `extension`: the one that it states, in seconds."""
    deadline: float = 0.0
    """Once it is admitted: when its owner will stop it, if ever."""
    extension: float = 0.0
    """The seconds that it asks for beyond that, since its time limit was raised."""
    not_before: float = 0.0
    may_preempt: bool = True
    checked_until: float = inf
    """After this it preempts nobody before its owner has checked that it could start."""
    started: bool = False
    """All of its pods have had a node, so it can no longer be stranded."""
    endless: bool = False
    """It runs until someone deletes it, so there is no use in waiting for its capacity."""
    ended: frozenset[int] = frozenset()
    """The pod sets whose workload has ended."""
    at_most: tuple[int, ...] = ()
    """For each pod set, how many pods its workload may still run at once, if that is known."""
    has_preempted: bool = False
    """For this attempt. The owner stores it from a `Wait`."""
    holding_since: float | None = None
    """The owner stores this from an earlier `Wait`, so that a reservation survives a restart."""
    reserved_start: float | None = None
    """The first that a `Wait` has given for that reservation."""
    topology: TopologyLabels = field(default_factory=TopologyLabels)
    placement: Placement | None = None
    """The owner stores this from its `Admit`, and the next two from each `Evict`."""
    strandings: int = 0
    refused_nodes: frozenset[str] = frozenset()
    cluster: str = ""
    """With several clusters: where it runs or, while it waits, the only one that it accepts."""
    last_cluster: str = ""
    """Where the last attempt ran. Another is preferred, since the fault may be that cluster's."""
    has_volumes: bool = False
    """Whether it has left data on its last cluster, and so must return there."""
    refused_by: frozenset[str] = frozenset()
    """The clusters whose API server would refuse its objects."""


@dataclass(frozen=True, slots=True)
class Admit:
    placement: Placement | None = None
    preferred_nodes: list[list[str]] | None = None
    """For each pod set, the hostname labels that its template should prefer."""
    cluster: str = ""
    has_preempted: bool = False
    time_limit: float = 0.0
    """The owner must enforce it, since other jobs may count on it."""
    warning: str = ""
    """A wish of the job's that has had no effect."""


@dataclass(frozen=True, slots=True)
class Wait:
    reason: WaitReason
    cause: str
    detail: str
    """Figures that change too often to be worth a write of their own."""
    holding_since: float | None = None
    reserved_start: float | None = None
    """With `holding_since`, if the gangs in its way have time limits."""
    has_reservation: bool = False
    """Capacity that is being freed is kept for it."""
    has_preempted: bool = False
    is_hopeless: bool = False
    """The end of other jobs cannot help it."""
    awaits_check: bool = False
    """It could preempt, once its owner has renewed `Claim.checked_until`."""

    @property
    def message(self) -> str:
        return f"{self.cause}; {self.detail}"

    def message_replacing(self, earlier: str | None) -> str:
        """The earlier message stays while the cause is the same, which saves a write."""
        return earlier if earlier and earlier.startswith(f"{self.cause}; ") else self.message


@dataclass(frozen=True, slots=True)
class Evict:
    """Delete the gang and queue it again. It is not to blame, so it spends no retry."""

    reason: RequeueReason
    cause: str
    refused_nodes: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Extension:
    """The answer to an admitted gang whose time limit was raised."""

    time_limit: float
    refusal: str = ""
    """Why it keeps its deadline. It is empty if the gang may have that limit."""


@dataclass(frozen=True, slots=True)
class Place:
    """Open a pod's gate. With no node, the scheduler chooses."""

    node: str = ""
    is_pinned: bool = False


@dataclass(frozen=True, slots=True)
class Replace:
    """Delete a pod, so that its controller makes another. The workload must count no failure."""

    cause: str


@dataclass(frozen=True, slots=True)
class Enqueue:
    """A gated pod of no gang may not simply pass, and needs a claim of its own."""


Decision: TypeAlias = Admit | Wait | Evict | Extension
PodDecision: TypeAlias = Place | Wait | Replace | Enqueue
