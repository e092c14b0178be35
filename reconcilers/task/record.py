"""What a Task's status says as it goes: its phase, how attempts ended, and if one is left."""

from collections.abc import Sequence

from reconcilers.admission import Evict
from reconcilers.draft import Draft
from reconcilers.task.api import (
    COMPLETE,
    FAILED,
    AttemptRecord,
    LogLink,
    Step,
    Task,
    TaskError,
    TaskPhase,
    TaskStatus,
)
from reconcilers.task.phases import ErrorKind, Exit, Failure, Phase, State
from reconcilers.task.settings import TaskSettings

_ATTEMPTS_KEPT = 10
_LONGEST_MESSAGE, _LONGEST_LOG, _LONGEST_CODE = 2048, 2048, 256  # characters; 50 kB for all ten


class Record(Draft[Task]):
    @property
    def task(self) -> Task:
        return self.obj

    @property
    def status(self) -> TaskStatus:
        return self.obj.status

    def show(self, phase: str, message: str = "", logs: Sequence[LogLink] = ()) -> None:
        """The links of an earlier attempt stay until there are new ones."""
        status = self.status
        details = message[:_LONGEST_MESSAGE] or None, list(logs) or status.logs
        if phase != status.phase:
            status.phase, status.phase_time, status.phase_version = phase, self.ctx.now(), None
        elif details != (status.message, status.logs):
            status.phase_version = (status.phase_version or 0) + 1
        status.message, status.logs = details
        status.attempt = status.attempt  # so that 0 is written too

    def end(self, name: str, phase: Phase, settings: TaskSettings) -> None:
        """The attempt has succeeded or failed."""
        status = self.status
        if not phase.failed:
            self._close(name, None, phase.exit)
            self._finish(TaskPhase.SUCCEEDED, "Succeeded", "")
            return
        failure = phase.failure or Failure("UnknownError", phase.reason)
        self._close(name, failure, phase.exit)
        if phase.state is State.PERMANENT_FAILURE:
            retry = False
        elif failure.kind == ErrorKind.SYSTEM:
            status.system_failures = (status.system_failures or 0) + 1
            retry = status.system_failures <= settings.system_retries
        else:
            status.user_failures = (status.user_failures or 0) + 1
            retry = status.user_failures <= (self.task.spec.retries or 0)
        summary = f"{failure.code}: {failure.message}"
        if retry:
            self.show(TaskPhase.QUEUED, f"attempt {status.attempt} failed: {summary}")
            self.warn("Retrying", f"attempt {status.attempt} failed: {summary}")
        else:
            self._finish(TaskPhase.FAILED, "Failed", summary)
            self.warn("Failed", summary)

    def evict(self, name: str, eviction: Evict) -> None:
        """It spends neither budget."""
        self._close(name, Failure(eviction.reason, eviction.cause, ErrorKind.SYSTEM), None)
        if eviction.stranded:
            self.status.strandings = (self.status.strandings or 0) + 1
        self.show(TaskPhase.QUEUED, eviction.cause)
        self.warn(eviction.reason, eviction.cause)

    def abort(self, name: str) -> None:
        if self.status.step in (Step.CREATING, Step.CREATED):
            self._close(name, Failure("Aborted", "spec.abort was set"), None)
        self._finish(TaskPhase.ABORTED, "Aborted", "spec.abort was set")

    def _close(self, name: str, failure: Failure | None, exit: Exit | None) -> None:
        status = self.status
        status.error = None
        if failure:
            code, message = failure.code[:_LONGEST_CODE], failure.message[:_LONGEST_MESSAGE]
            status.error = TaskError(code=code, kind=failure.kind, message=message)
        record = AttemptRecord(
            number=status.attempt,
            name=name,
            start_time=status.start_time,
            end_time=self.ctx.now(),
            error=status.error,
        )
        if exit:
            record.pod, record.node, record.exit_code = exit.pod, exit.node, exit.code
            record.log = exit.log[-_LONGEST_LOG:] if exit.log else None
        status.attempts = [*status.attempts, record][-_ATTEMPTS_KEPT:]
        if status.step:
            status.step = Step.STOPPING

    def _finish(self, phase: TaskPhase, reason: str, message: str) -> None:
        self.show(phase, message)
        self.status.completion_time = self.ctx.now()
        condition = COMPLETE if phase is TaskPhase.SUCCEEDED else FAILED
        self.explain(condition, True, reason, self.status.message or "")
