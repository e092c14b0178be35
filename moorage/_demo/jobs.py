"""What the demo shows. To add to it, add a sample and a `DemoJob`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

from controller import Json, Kind
from mappers import labels
from reconcilers.api import codes
from reconcilers.api.codes import TaskPhase, WaitReason, WrapperState, WrapperStep
from reconcilers.api.summary import APPWRAPPER, TASK

# `gang` takes 2.25 of the 4 CPUs. That leaves too few for `waiting`, and it fits wherever the
# scheduler has put `failing` and `flaky`, which take 0.25 each, and `sweep`, which takes 0.1.
# `borrower` takes all 4 GPUs and no CPU, so the two teams' scene runs beside the others.
NODES, CPUS, GPUS = 2, 2, 2
QUEUE_SAMPLE = "queues/vision"

_STARTING = WrapperStep.DISPATCHING, WrapperStep.ACCEPTING, WrapperStep.CREATING
_DELETION = WrapperStep.DELETING, WrapperStep.DELETED
_ATTEMPT = (
    WrapperState.PENDING,
    *(f"{WrapperState.RUNNING}/{step}" for step in (*_STARTING, WrapperStep.CREATED)),
)
_REQUEUE = tuple(f"{WrapperState.RUNNING}/{step}" for step in _DELETION)
_FAILURE = (*(f"{WrapperState.FAILED}/{step}" for step in _DELETION), WrapperState.FAILED)
_BRIEF_STEPS = (*_STARTING, WrapperStep.DELETED)  # These steps pass in an instant.


@dataclass(frozen=True)
class DemoJob:
    name: str
    """The name of the file in `config/samples`, and of the object in it."""
    description: str
    transitions: tuple[str, ...]
    """The expected transitions of an AppWrapper, or how each attempt of a Task must end."""
    restarts: int = 0
    waits_for: str = ""
    """A reason of the `Pending` condition that must be seen on the way."""
    kind: Kind = APPWRAPPER
    namespace: str = "default"
    folder: str = ""
    """Where its file is within `config/samples`, with a final slash."""
    after: str = ""
    """It is submitted once the job of this name has a running pod."""


DEMO_JOBS = (
    DemoJob(
        "gang",
        "three pods are admitted together, and complete",
        (*_ATTEMPT, WrapperState.COMPLETED),
    ),
    DemoJob(
        "waiting",
        "finds too few free CPUs, and runs once the gang has ended",
        (*_ATTEMPT, WrapperState.COMPLETED),
        waits_for=WaitReason.INSUFFICIENT_RESOURCES,
    ),
    DemoJob(
        "failing",
        "fails, is requeued once, and fails for good",
        (*_ATTEMPT, *_REQUEUE, *_ATTEMPT, *_FAILURE),
        restarts=1,
    ),
    DemoJob(
        "flaky",
        "is a Task: it fails, is retried, and succeeds",
        (TaskPhase.FAILED, TaskPhase.SUCCEEDED),
        restarts=1,
        kind=TASK,
    ),
    DemoJob(
        "sweep",
        "is an array of 8, of which 3 fail once and are retried",
        (TaskPhase.SUCCEEDED,),
        kind=TASK,
    ),
    DemoJob(
        "borrower",
        "of the team speech borrows all GPUs, is evicted, and runs again",
        (*_ATTEMPT, *_REQUEUE, *_ATTEMPT, WrapperState.COMPLETED),
        namespace="speech",
        folder="queues/",
    ),
    DemoJob(
        "owner",
        "of the team vision comes later, and reclaims its 2 guaranteed GPUs",
        (TaskPhase.SUCCEEDED,),
        kind=TASK,
        namespace="vision",
        folder="queues/",
        after="borrower",
    ),
)
"""They are submitted in this order, and run at the same time."""


def stage(status: Json) -> str:
    """Returns `state/step` for a status or for one transition."""
    return "/".join(filter(None, (status.get("state"), status.get("step"))))


@dataclass
class JobProgress:
    """What has been observed of one job. This class reads an AppWrapper."""

    kind: ClassVar = APPWRAPPER
    label: ClassVar = labels.APPWRAPPER
    """The label that names the job on its pods."""

    expected: DemoJob
    status: Json = field(default_factory=dict)
    pods: list[str] = field(default_factory=list)
    """The phase of each pod."""
    waited_for: set[str] = field(default_factory=set)

    def observe(self, job: Json, pods: list[Json]) -> None:
        self.status = job.get("status") or {}
        self.pods = [pod.get("status", {}).get("phase", "Pending") for pod in pods]
        if wait := self.wait:
            self.waited_for.add(wait["reason"])

    @property
    def stage(self) -> str:
        return stage(self.status)

    @property
    def transitions(self) -> list[Json]:
        return list(self.status.get("transitions", ()))

    @property
    def restarts(self) -> int:
        return int(self.status.get("restarts", 0))

    @property
    def wait(self) -> Json | None:
        """The condition that says why it is waiting now."""
        conditions: list[Json] = self.status.get("conditions", [])
        waits = (c for c in conditions if (c["type"], c["status"]) == (codes.PENDING, "True"))
        return next(waits, None) if self.stage == WrapperState.PENDING else None

    @property
    def has_run(self) -> bool:
        return "Running" in self.pods or self.ended

    @property
    def ended(self) -> bool:
        return self.stage in (WrapperState.COMPLETED, TaskPhase.SUCCEEDED, WrapperState.FAILED)

    @property
    def why(self) -> str:
        """Why the job waits or has failed."""
        if self.wait:
            return str(self.wait["message"])
        if self.stage.startswith(WrapperState.FAILED):
            reasons = (each.get("reason") for each in reversed(self.transitions))
            return next(filter(None, reasons), "")
        return ""

    def history(self) -> Iterator[tuple[object, str, str]]:
        """Yields the events to print, each as a unique key, a stage and a reason."""
        for index, transition in enumerate(self.transitions):
            # Pending is yielded below with its cause, and only if the job really waits.
            if (
                stage(transition) != WrapperState.PENDING
                and transition.get("step") not in _BRIEF_STEPS
            ):
                yield index, stage(transition), transition.get("reason", "")
        if wait := self.wait:
            yield (self.restarts, wait["message"]), WrapperState.PENDING, wait["message"]

    def mismatch(self) -> str:
        """Says how the job differs from what was expected. It is empty if the job does not."""
        expected, went = self.expected, tuple(map(stage, self.transitions))
        if not self.ended:
            why = f" ({self.why})" if self.why else ""
            return f"did not end: it is {self.stage or 'without a state'}{why}"
        if went != expected.transitions:
            return f"went through {', '.join(went)}, instead of {', '.join(expected.transitions)}"
        if self.restarts != expected.restarts:
            return f"has {self.restarts} restarts, instead of {expected.restarts}"
        if expected.waits_for and expected.waits_for not in self.waited_for:
            return f"was never seen to wait with the reason {expected.waits_for}"
        return ""


class TaskProgress(JobProgress):
    kind: ClassVar = TASK
    label: ClassVar = labels.TASK

    @property
    def stage(self) -> str:
        return str(self.status.get("phase", ""))

    @property
    def transitions(self) -> list[Json]:
        return [_ending(attempt) for attempt in self.status.get("attempts", ())]

    @property
    def restarts(self) -> int:
        return int(self.status.get("attempt", 0))

    @property
    def why(self) -> str:
        return str(self.status.get("message", ""))

    def history(self) -> Iterator[tuple[object, str, str]]:
        # A member's log link ends in its index and retry, and stays after its pod is deleted.
        for link in self.status.get("logs", ()) if "array" in self.status else ():
            if retried := re.search(r"#0-([0-9]+)-[0-9]+$", link["name"]):
                yield (
                    link["name"],
                    TaskPhase.RUNNING,
                    f"index {retried[1]} has failed, and is retried",
                )
        yield from super().history()
        if self.stage == TaskPhase.RUNNING:
            yield (self.restarts, self.stage), self.stage, f"attempt {self.restarts}"


PROGRESS: dict[Kind, type[JobProgress]] = {APPWRAPPER: JobProgress, TASK: TaskProgress}


def _ending(attempt: Json) -> Json:
    subject = f"attempt {attempt['number']}"
    if error := attempt.get("error"):
        cause = (attempt.get("log") or error["message"]).strip()
        return {"state": TaskPhase.FAILED, "reason": f"{subject}: {cause}"}
    return {"state": TaskPhase.SUCCEEDED, "reason": subject}
