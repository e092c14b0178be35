"""What the demo shows. To add to it, add a sample and a `Scene`."""

from dataclasses import dataclass, field

from controller import Json

NODES, CPUS = 2, 2  # `gang` takes 3 of the 4 CPUs, which leaves too few for `waiting`

_ATTEMPT = (
    "Pending",
    "Running/dispatching",
    "Running/accepting",
    "Running/creating",
    "Running/created",
)
_REQUEUE = ("Running/deleting", "Running/deleted")
_FAILURE = ("Failed/deleting", "Failed/deleted", "Failed")


@dataclass(frozen=True)
class Scene:
    name: str
    """Of the file in `config/samples`, and of the object in it."""
    story: str
    transitions: tuple[str, ...]
    restarts: int = 0
    waits_for: str = ""
    """A reason of the `Pending` condition that must be seen on the way."""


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
)
"""They are submitted in this order, and play at the same time."""


def stage(status: Json) -> str:
    """`state/step`, of a status or of one transition."""
    return "/".join(filter(None, (status.get("state"), status.get("step"))))


@dataclass
class Take:
    """What has been seen of one scene."""

    scene: Scene
    status: Json = field(default_factory=dict)
    pods: list[str] = field(default_factory=list)
    """The phase of each."""
    waited_for: set[str] = field(default_factory=set)

    def observe(self, appwrapper: Json, pods: list[Json]) -> None:
        self.status = appwrapper.get("status") or {}
        self.pods = [pod.get("status", {}).get("phase", "Pending") for pod in pods]
        if wait := self.wait:
            self.waited_for.add(wait["reason"])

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
        return next(waits, None) if stage(self.status) == "Pending" else None

    @property
    def ended(self) -> bool:
        return stage(self.status) in ("Completed", "Failed")

    def flaw(self) -> str:
        """How it has departed from its scene, or nothing."""
        scene, went = self.scene, tuple(map(stage, self.transitions))
        if not self.ended:
            why = f" ({self.wait['message']})" if self.wait else ""
            return f"did not end: it is {stage(self.status) or 'without a state'}{why}"
        if went != scene.transitions:
            return f"went through {', '.join(went)}, instead of {', '.join(scene.transitions)}"
        if self.restarts != scene.restarts:
            return f"has {self.restarts} restarts, instead of {scene.restarts}"
        if scene.waits_for and scene.waits_for not in self.waited_for:
            return f"was never seen to wait with the reason {scene.waits_for}"
        return ""
