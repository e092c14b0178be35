"""The members of one array that are under way, by state."""

from dataclasses import dataclass, field
from enum import Enum, auto

from controller import Json, Key
from reconcilers.admission import Shape, Stage
from reconcilers.api.job import QueueStatus
from reconcilers.jobs import JobState
from reconcilers.jobs.checks import Injected, with_injected
from reconcilers.jobs.elastic import ElasticPod, ElasticPodSet
from reconcilers.task import attempts
from reconcilers.task.array.config import plugin
from reconcilers.task.array.tokens import TokenPool
from reconcilers.task.phases import Phase
from reconcilers.task.plugin import Attempt


class MemberState(Enum):
    DUE = auto()
    """It is next to run, and is not in the queue yet."""
    QUEUED = auto()
    ADMITTED = auto()
    STARTED = auto()
    READING = auto()
    """Its pod has ended, and its output files decide the result."""
    RESULT_UNSAVED = auto()
    """Its pod must stay until the result is saved."""
    STOPPING = auto()


_STAGES = {
    MemberState.QUEUED: Stage.WAITING,
    MemberState.ADMITTED: Stage.ADMITTED,
    MemberState.STARTED: Stage.ADMITTED,
    MemberState.STOPPING: Stage.RELEASING,
}


@dataclass(slots=True, eq=False)
class Member:
    index: int
    attempt: Attempt
    state: MemberState = MemberState.DUE
    since: float = 0.0
    pod: Json | None = None
    started_at: float = 0.0
    """From when its timeout counts. Unlike `since`, a restart does not move it on."""
    queue_status: QueueStatus = field(default_factory=QueueStatus)
    shown: Phase | None = None
    """What its pod says, while it is started."""
    has_files_prepared: bool = False
    unread: Phase | None = None

    @property
    def id(self) -> Key:
        return Key(self.attempt.task.metadata.namespace, self.attempt.run)


class Members:
    """Each change of state goes through `move`, which keeps the pod set and the tokens in step."""

    def __init__(self, pods: ElasticPodSet, tokens: TokenPool) -> None:
        self.pods, self.tokens = pods, tokens
        self._injected: Injected = ()
        self._is_closed = False
        self._shapes: dict[bool, Shape] = {}
        self.by_index: dict[int, Member] = {}
        self.by_state: dict[MemberState, dict[int, Member]] = {state: {} for state in MemberState}

    def move(self, member: Member, state: MemberState | None, now: float) -> None:
        """None means that it is no longer under way."""
        self.by_state[member.state].pop(member.index, None)
        state = None if self._is_closed else state
        if state is None:
            self.by_index.pop(member.index, None)
        else:
            member.state, member.since = state, now
            self.by_index[member.index] = self.by_state[state][member.index] = member
        if state in (None, MemberState.DUE, MemberState.QUEUED):
            self.tokens.release(member.id)
        elif state is not MemberState.RESULT_UNSAVED:
            self.tokens.take(member.id, beyond_limit=True)
        if state in _STAGES:
            asked = JobState(member.attempt.run, _STAGES[state], now)
            pod = ElasticPod(asked, self._shape(member.attempt), member.queue_status)
            self.pods.put(member.index, pod)
        elif state in (None, MemberState.DUE):
            self.pods.put(member.index, None)

    def set_injected(self, injected: Injected) -> None:
        """The containers that webhooks add to a member."""
        if injected != self._injected:
            self._injected, self._shapes = injected, {}
            for member in list(self.by_state[MemberState.QUEUED].values()):
                self.move(member, MemberState.QUEUED, member.since)

    def leave_queue(self, now: float) -> None:
        """Give up all capacity but that of the pods that run."""
        for state in (MemberState.QUEUED, MemberState.ADMITTED):
            for member in list(self.by_state[state].values()):
                self.move(member, MemberState.DUE, now)
        for index in self.by_state[MemberState.READING]:
            self.pods.put(index, None)

    def close(self) -> None:
        """Drop every claim for good, even if a reconcile is under way when the Task goes."""
        self._is_closed = True
        for member in list(self.by_index.values()):
            self.move(member, None, 0.0)

    def _shape(self, attempt: Attempt) -> Shape:
        if attempt.interruptible not in self._shapes:
            shape = with_injected(attempts.shape(plugin, attempt), self._injected)
            # A pod that has succeeded keeps its capacity until the next member is in the queue.
            # Otherwise a later job would get it in between.
            sets = tuple(pods._replace(completions=2) for pods in shape.sets)
            self._shapes[attempt.interruptible] = shape._replace(sets=sets)
        return self._shapes[attempt.interruptible]
