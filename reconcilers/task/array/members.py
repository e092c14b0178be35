"""The members of one array that are under way, and their claims on the queue."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from controller import Json, Key
from reconcilers.admission import Claim, Decision, Queue, Shape, Stage
from reconcilers.task import attempts
from reconcilers.task.array.config import plugin
from reconcilers.task.array.pool import Pool
from reconcilers.task.phases import Phase
from reconcilers.task.plugin import Attempt
from reconcilers.times import seconds


class Is(Enum):
    IDLE = auto()
    """It is due, and has no claim yet."""
    QUEUED = auto()
    ADMITTED = auto()
    STARTED = auto()
    READING = auto()
    """Its pod has ended, and its files have the last word."""
    JUDGED = auto()
    """Its verdict is not saved yet, so its pod must stay."""
    LEAVING = auto()
    """Its pod is being deleted."""


_STAGES = {
    Is.QUEUED: Stage.WAITING,
    Is.ADMITTED: Stage.ADMITTED,
    Is.STARTED: Stage.ADMITTED,
    Is.LEAVING: Stage.RELEASING,
}


@dataclass(slots=True, eq=False)
class Member:
    index: int
    attempt: Attempt
    state: Is = Is.IDLE
    since: float = 0.0
    pod: Json | None = None
    not_before: float = 0.0
    pause: float = 0.0
    """Before the next attempt of its index."""
    prepared: bool = False
    unread: Phase | None = None

    @property
    def id(self) -> Key:
        return Key(self.attempt.task.metadata.namespace, self.attempt.run)


class Members:
    """Each change of state goes through `move`, which keeps claims and tokens in step with it."""

    def __init__(self, queue: Queue, pool: Pool, wake: Callable[[Decision], None]) -> None:
        self._queue = queue
        self._pool = pool
        self._wake = wake
        self._closed = False
        self._shapes: dict[bool, Shape] = {}
        self.by_index: dict[int, Member] = {}
        self.that_are: dict[Is, dict[int, Member]] = {state: {} for state in Is}
        self.news: set[int] = set()
        """The indexes that the queue has something to say about."""
        self.priority = 0
        self.holding_since: float | None = None

    def move(self, member: Member, state: Is | None, now: float) -> None:
        """None means that it is no longer under way."""
        self.that_are[member.state].pop(member.index, None)
        state = None if self._closed else state
        if state is None:
            self.by_index.pop(member.index, None)
        else:
            member.state, member.since = state, now
            self.by_index[member.index] = self.that_are[state][member.index] = member
        if state in (None, Is.IDLE, Is.QUEUED):
            self._pool.give_back(member.id)
        elif state is not Is.JUDGED:
            self._pool.take(member.id, anyway=True)
        if state in _STAGES:
            self.claim(member)
        elif state not in (Is.READING, Is.JUDGED):
            self._queue.drop(member.id)

    def stand_down(self, now: float) -> None:
        """Give up all room but that of the pods that run."""
        for state in (Is.QUEUED, Is.ADMITTED):
            for member in list(self.that_are[state].values()):
                self.move(member, Is.IDLE, now)
        for member in self.that_are[Is.READING].values():
            self._queue.drop(member.id)

    def claim(self, member: Member) -> None:
        task = member.attempt.task
        claim = Claim(
            id=member.id,
            title=f"Task {task.key}",
            shape=self._shape(member.attempt),
            stage=_STAGES[member.state],
            priority=self.priority,
            created=seconds(task.metadata.creation_timestamp),
            uid=task.metadata.uid,
            since=member.since,
            not_before=member.not_before,
            holding_since=self.holding_since if member.state is Is.QUEUED else None,
        )
        self._queue.put(claim, partial(self._heard, member.index))

    def set_priority(self, priority: int) -> None:
        if priority != self.priority:
            self.priority = priority
            for state in _STAGES:
                for member in self.that_are[state].values():
                    self.claim(member)

    def decision(self, member: Member) -> Decision | None:
        return self._queue.decision(member.id)

    def charges_ended_pods(self, namespace: str) -> bool:
        return self._queue.charges_ended_pods(namespace)

    def close(self) -> None:
        """For good: a reconcile that is under way when the Task goes must not revive a claim."""
        self._closed = True
        for member in list(self.by_index.values()):
            self.move(member, None, 0.0)

    def _heard(self, index: int, decision: Decision) -> None:
        self.news.add(index)
        self._wake(decision)

    def _shape(self, attempt: Attempt) -> Shape:
        if attempt.interruptible not in self._shapes:
            shape = attempts.shape(plugin, attempts.build(plugin, attempt), self._queue.settings)
            # A success keeps its place until we have asked for the next member's. Otherwise a
            # later job would get it in between.
            sets = tuple(pods._replace(completions=2) for pods in shape.sets)
            self._shapes[attempt.interruptible] = shape._replace(sets=sets)
        return self._shapes[attempt.interruptible]
