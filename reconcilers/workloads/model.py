"""The shape of what is known of a kind."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

from controller import Json


class Outcome(Enum):
    UNFINISHED = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    """For good: its own controller will not try again."""


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    cause: str = ""
    """Of a failure: a clause that names the object."""


@dataclass(frozen=True)
class PodSet:
    """Identical pods of one workload."""

    template: Json
    """The part of the object that holds their `spec`, and whose `metadata.labels` reach them."""
    count: int
    """How many run at once."""
    completions: int | None = None
    """How many must succeed, if not `count`."""
    injected: Json = field(default_factory=dict)
    """The `containers` and `initContainers` that the operator adds."""

    @property
    def spec(self) -> Json:
        spec: Json = self.template["spec"]
        return spec | {
            name: [*(spec.get(name) or ()), *more] for name, more in self.injected.items()
        }


@dataclass(frozen=True)
class Workload:
    pod_sets: Callable[[Json], Iterable[PodSet]]
    verdict: Callable[[Json], Verdict] | None
    """Judges an object by its own status. None for a kind that runs until it is deleted."""


def true_conditions(obj: Json) -> dict[str, Json]:
    """By type. The object may be of any kind, so nothing about its status is taken for granted."""
    status = obj.get("status")
    conditions = status.get("conditions") if isinstance(status, dict) else None
    return {
        str(condition.get("type")): condition
        for condition in (conditions if isinstance(conditions, list) else ())
        if isinstance(condition, dict) and condition.get("status") == "True"
    }
