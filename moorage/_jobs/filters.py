"""Chooses jobs by their labels and their states."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from controller import Selector
from controller.errors import Error
from moorage._jobs.job import JobView
from reconcilers.api.codes import TaskPhase, WrapperState
from reconcilers.api.summary import NEW
from reconcilers.queued.summary import QueuedState

_STATES = {
    state.lower(): state for state in (NEW, *TaskPhase, *WrapperState, *QueuedState) if state
}
# An AppWrapper has MCAD's words for these states. Either word chooses the jobs of every kind.
_SYNONYMS: dict[str, str] = {
    WrapperState.PENDING: TaskPhase.QUEUED,
    WrapperState.COMPLETED: TaskPhase.SUCCEEDED,
}


@dataclass(frozen=True)
class JobFilter:
    labels: str = ""
    """A label selector, which the server applies."""
    states: frozenset[str] = frozenset()
    """With none, every state passes."""

    @classmethod
    def of(cls, labels: str | Mapping[str, str] | None, states: str | Iterable[str] | None) -> Self:
        """Each text of `states` may hold several, with commas between them. Raises `Error`."""
        try:
            selector = str(Selector.of(labels or ""))
        except ValueError as error:
            raise Error(str(error)) from None
        texts = [states] if isinstance(states, str) else states or ()
        return cls(selector, frozenset(_state(word) for text in texts for word in text.split(",")))

    def apply(self, jobs: Iterable[JobView]) -> list[JobView]:
        states = self.states
        return [job for job in jobs if not states or common_state(job.summary.state) in states]

    def none_in(self, namespace: str) -> str:
        """Says that no job passes. An empty namespace stands for all."""
        parts = (
            "there are no",
            " or ".join(sorted(self.states)),
            "jobs",
            self.labels and f"with the labels {self.labels}",
            namespace and f"in the namespace {namespace}",
        )
        return " ".join(filter(None, parts))


EVERY_JOB = JobFilter()


def _state(word: str) -> str:
    if (state := _STATES.get(word.strip().lower())) is None:
        raise Error(f"{word!r} is not a job's state. Choose from {', '.join(_STATES.values())}")
    return common_state(state)


def common_state(state: str) -> str:
    return _SYNONYMS.get(state, state)
