"""What the queue is told of a job, and what it answers."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from reconcilers.resources import Amounts


class Stage(Enum):
    WAITING = auto()
    ADMITTED = auto()


@dataclass(frozen=True, slots=True)
class Claim:
    """One attempt of one job."""

    run: str
    """Its identity, which its pods carry as a label."""
    stage: Stage
    priority: int
    created: float
    uid: str
    declared: Amounts
    not_before: float = 0.0

    @property
    def rank(self) -> tuple[int, float, str]:
        return -self.priority, self.created, self.uid


@dataclass(frozen=True, slots=True)
class Admit:
    pass


@dataclass(frozen=True, slots=True)
class Wait:
    reason: str
    message: str


Decision: TypeAlias = Admit | Wait
