"""What a plugin says about an attempt."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from controller import Json
from reconcilers.api.codes import DisruptionCode, RequeueReason
from reconcilers.disruptions import Disruption


class State(Enum):
    UNCHANGED = auto()
    """Keep the phase, and show the reason."""
    WAITING_FOR_RESOURCES = auto()
    QUEUED = auto()
    INITIALIZING = auto()
    RUNNING = auto()
    SUCCESS = auto()
    RETRYABLE_FAILURE = auto()
    PERMANENT_FAILURE = auto()


class ErrorKind(StrEnum):
    """Whose budget a retry spends."""

    USER = "User"
    SYSTEM = "System"


@dataclass(frozen=True)
class Failure:
    code: str
    message: str
    kind: ErrorKind = ErrorKind.USER

    @property
    def requeue_reason(self) -> RequeueReason:
        """A disruption spends no retry of either kind."""
        if self.code in tuple(DisruptionCode):
            return RequeueReason.DISRUPTED
        is_system = self.kind == ErrorKind.SYSTEM
        return RequeueReason.SYSTEM_FAILURE if is_system else RequeueReason.FAILURE


@dataclass(frozen=True)
class Exit:
    """How the pod that decided an attempt ended."""

    pod: str
    node: str | None = None
    code: int | None = None
    log: str | None = None


@dataclass(frozen=True)
class LogSource:
    """A container to link to."""

    pod: Json
    container: str
    suffix: str = " (User)"
    """For the link's name."""


@dataclass(frozen=True)
class Phase:
    state: State
    reason: str = ""
    failure: Failure | None = None
    logs: tuple[LogSource, ...] = ()
    exit: Exit | None = None
    recheck_at: float | None = None
    """When time alone will change the answer, in seconds since the epoch."""

    @classmethod
    def retryable(cls, code: str, message: str, kind: ErrorKind = ErrorKind.USER) -> "Phase":
        return cls(State.RETRYABLE_FAILURE, failure=Failure(code, message, kind))

    @classmethod
    def permanent(cls, code: str, message: str, kind: ErrorKind = ErrorKind.USER) -> "Phase":
        return cls(State.PERMANENT_FAILURE, failure=Failure(code, message, kind))

    @classmethod
    def disrupted(cls, disruption: Disruption) -> "Phase":
        return cls.retryable(disruption.code, disruption.message, ErrorKind.SYSTEM)

    @property
    def cause(self) -> Failure:
        """Of one that has failed, even if its plugin gave none."""
        return self.failure or Failure("UnknownError", self.reason)

    @property
    def failed(self) -> bool:
        return self.state in (State.RETRYABLE_FAILURE, State.PERMANENT_FAILURE)

    @property
    def ended(self) -> bool:
        return self.failed or self.state is State.SUCCESS
