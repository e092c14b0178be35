"""What the demo shows. To add to it, add a sample and a `Scene`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

from controller import Json, Kind
from mappers import labels

# `gang` takes 2.25 of the 4 CPUs. That leaves too few for `waiting`, and it fits wherever the
# scheduler has put `failing` and `flaky`, which take 0.25 each, and `sweep`, which takes 0.1.
NODES, CPUS = 2, 2

_ATTEMPT = (
    "Pending",
    "Running/dispatching",
    "Running/accepting",
    "Running/creating",
    "Running/created",
)
_REQUEUE = ("Running/deleting", "Running/deleted")
_FAILURE = ("Failed/deleting", "Failed/deleted", "Failed")
_UNEVENTFUL = ("dispatching", "accepting", "creating", "deleted")  # steps that pass in an instant


@dataclass(frozen=True)
class Scene:
    name: str
    """Of the file in `config/samples`, and of the object in it."""
    story: str
    transitions: tuple[str, ...]
    """Of a Task: how each attempt ended."""
    restarts: int = 0
    waits_for: str = ""
    """A reason of the `Pending` condition that must be seen on the way."""
    is_task: bool = False


SCENES = (
    Scene("gang", "three pods are admitted together, and complete", (*_ATTEMPT, "Completed")),
    Scene(
        "waiting",
        "finds too little room, and runs once the gang has ended",
        (*_ATTEMPT, "Completed"),
        waits_for="InsufficientResources",
    ),
    Scene(
        "failing",
        "fails, is requeued once, and fails for good",
        (*_ATTEMPT, *_REQUEUE, *_ATTEMPT, *_FAILURE),
        restarts=1,
    ),
    Scene(
        "flaky",
        "is a Task: it fails, is retried, and succeeds",
        ("Failed", "Succeeded"),
        restarts=1,
        is_task=True,
    ),
    Scene(
        "sweep",
        "is an array of 8, of which 3 fail once and are retried",
        ("Succeeded",),
        is_task=True,
    ),
)
"""They are submitted in this order, and play at the same time."""


def stage(status: Json) -> str:
    """`state/step`, of a status or of one transition."""
    return "/".join(filter(None, (status.get("state"), status.get("step"))))


@dataclass
class Take:
    """What has been seen of one scene, whose job is an AppWrapper."""

    kind: ClassVar = Kind("workload.codeflare.dev/v1beta1", "AppWrapper")
    label: ClassVar = labels.APPWRAPPER
    """Names the job on its pods."""

    scene: Scene
    status: Json = field(default_factory=dict)
    pods: list[str] = field(default_factory=list)
    """The phase of each."""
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
        waits = (c for c in conditions if (c["type"], c["status"]) == ("Pending", "True"))
        return next(waits, None) if self.stage == "Pending" else None

    @property
    def ended(self) -> bool:
        return self.stage in ("Completed", "Succeeded", "Failed")

    @property
    def why(self) -> str:
        """It waits, or has failed."""
        if self.wait:
            return str(self.wait["message"])
        if self.stage.startswith("Failed"):
            reasons = (each.get("reason") for each in reversed(self.transitions))
            return next(filter(None, reasons), "")
        return ""

    def history(self) -> Iterator[tuple[object, str, str]]:
        """What is worth a line: what identifies it, the stage, and why."""
        for index, transition in enumerate(self.transitions):
            # Pending is told below instead, with its cause, and only if it lasts.
            if stage(transition) != "Pending" and transition.get("step") not in _UNEVENTFUL:
                yield index, stage(transition), transition.get("reason", "")
        if wait := self.wait:
            yield (self.restarts, wait["message"]), "Pending", wait["message"]

    def flaw(self) -> str:
        """How it has departed from its scene, or nothing."""
        scene, went = self.scene, tuple(map(stage, self.transitions))
        if not self.ended:
            why = f" ({self.why})" if self.why else ""
            return f"did not end: it is {self.stage or 'without a state'}{why}"
        if went != scene.transitions:
            return f"went through {', '.join(went)}, instead of {', '.join(scene.transitions)}"
        if self.restarts != scene.restarts:
            return f"has {self.restarts} restarts, instead of {scene.restarts}"
        if scene.waits_for and scene.waits_for not in self.waited_for:
            return f"was never seen to wait with the reason {scene.waits_for}"
        return ""


class TaskTake(Take):
    kind: ClassVar = Kind("moorage.dev/v1alpha1", "Task")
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
        for link in self.status.get("logs", ()) if "array" in self.status else ():
            if retried := re.search(r"#0-([0-9]+)-[0-9]+$", link["name"]):
                yield link["name"], "Running", f"index {retried[1]} has failed, and is retried"
        yield from super().history()
        if self.stage == "Running":
            yield (self.restarts, self.stage), self.stage, f"attempt {self.restarts}"


def _ending(attempt: Json) -> Json:
    subject = f"attempt {attempt['number']}"
    if error := attempt.get("error"):
        cause = (attempt.get("log") or error["message"]).strip()
        return {"state": "Failed", "reason": f"{subject}: {cause}"}
    return {"state": "Succeeded", "reason": subject}
