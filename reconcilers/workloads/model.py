"""The shape of what is known of a kind."""

from collections.abc import Callable
from dataclasses import dataclass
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
class Workload:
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
