"""What a kind of job tells the framework, and what it is told."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from controller import Context, Controller, Event, Informer, Json, Key, Resource
from reconcilers.admission import Admit, Claim, Decision, Evict, Extension, Shape, Stage, Wait
from reconcilers.api.codes import RequeueReason
from reconcilers.api.job import BadSpec, Topology, annotated_time_limit
from reconcilers.jobs.checks import AttemptObjects
from reconcilers.jobs.draft import Draft

R = TypeVar("R", bound=Resource)
D = TypeVar("D", bound=Draft[Any])

_EXPLANATION_PRIORITY = -10  # a new explanation can concern thousands, and must not delay a start


class JobState(NamedTuple):
    """Where the current attempt of a job stands with the queue."""

    run: str
    """The value of the run label on the attempt's pods."""
    stage: Stage
    since: float
    """When it entered that stage."""
    priority: int = 0
    has_objects: bool = False
    """A job whose objects exist is observed before an eviction: it may just have finished."""
    reason: str | None = None
    """While it waits: the `WaitReason` that its status shows, if any."""
    has_fixed_shape: bool = True
    """A shape that also depends on other objects is not fixed, and is read anew while it waits."""
    pause: float = 0.0
    """After a requeue: the pause that the job itself asks for, in seconds."""
    time_limit: float = 0.0
    """The framework sets it, from `Adapter.time_limit`."""


class Adapter(ABC, Generic[R, D]):
    """A kind of job. Its status derives from `QueueStatus`, which only the framework changes."""

    kind: type[R]
    draft: Callable[[R, Context], D]
    source: Informer | None = None
    """The informer of its jobs, if that is not the one of the whole kind."""
    serves: Callable[[Json], bool] | None = None
    """For adapters that divide one kind between them: whether a job is this one's."""
    is_elastic = False
    """Whether its pods are admitted one by one, through an `ElasticPodSet`."""
    may_extend = False
    """Whether its time limit can be raised during an attempt."""
    controller: Controller
    """The framework sets it."""

    @abstractmethod
    def state(self, job: R) -> JobState | None:
        """None if it neither holds capacity nor waits for any."""

    @abstractmethod
    async def shape(self, job: R) -> Shape:
        """The pods that its current attempt needs. May raise `BadSpec`."""

    @abstractmethod
    async def advance(self, draft: D) -> float | None:
        """Take one step of the job's own life, or return when to be woken, if ever."""

    @abstractmethod
    def on_wait(self, draft: D, wait: Wait) -> None:
        """Show in the status why it waits."""

    @abstractmethod
    def on_admit(self, draft: D, admit: Admit) -> None:
        """Change the status so that its stage is ADMITTED."""

    @abstractmethod
    def on_evict(self, draft: D, evict: Evict) -> None:
        """Change the status so that its stage is RELEASING. This must spend no retry."""

    def progress(self, job: R) -> object:
        """`advance` is called again for as long as this changes."""
        return self.state(job)

    def is_news(self, event: Event) -> bool:
        """Whether a change of one of its jobs needs a reconcile."""
        return True

    def topology(self, job: R) -> Topology | None:
        return Topology.from_annotations(job.metadata.annotations)

    def time_limit(self, job: R) -> float:
        """The one that it states for each attempt, in seconds. 0 is none. May raise `BadSpec`."""
        return annotated_time_limit(job.metadata.annotations)

    def on_time_limit(self, draft: D, cause: str) -> None:
        """Stop an attempt whose time has run out. A kind that can fail should fail it."""
        self.on_evict(draft, Evict(RequeueReason.FAILURE, cause))

    def on_extension(self, draft: D, extension: Extension) -> None:
        """Show the answer to a raise of its time limit. A refusal may be repeated."""

    async def objects(self, job: R) -> AttemptObjects | None:
        """What its attempt would create, to be checked first. May raise `BadSpec`."""
        return None

    def claims(self, job: R, claim: Claim) -> list[Claim]:
        """For a kind that knows more than a `JobState` says. The attempt's own claim goes last."""
        return [claim]

    def fail(self, draft: D, error: BadSpec) -> None:
        """End a job for which `shape`, `objects` or `advance` has raised this."""
        raise error

    async def restore(self, job: R) -> None:
        """Rebuild what is kept in memory of a stored job, before the queue's first cycle."""

    def forget(self, key: Key) -> None:
        """Drop what is kept in memory of a job that is gone."""

    def wake(self, key: Key, decision: Decision | None = None) -> None:
        is_only_explained = isinstance(decision, Wait) and not decision.awaits_check
        priority = _EXPLANATION_PRIORITY if is_only_explained else 0
        self.controller.enqueue(key, priority=priority)
