"""Changes to a Task's status: its phase, how its attempts ended, and whether one is left."""

from collections.abc import Sequence
from contextlib import suppress
from math import ceil

from controller.meta import find_condition
from reconcilers.admission import Evict, Extension
from reconcilers.api.codes import (
    COMPLETE,
    FAILED,
    SUSPENDED,
    TIMEOUT_EXTENDED,
    RequeueReason,
    TaskPhase,
    TaskStep,
    WaitReason,
)
from reconcilers.api.job import BadSpec
from reconcilers.api.task import (
    AttemptRecord,
    LogLink,
    Task,
    TaskError,
    TaskStatus,
    UnreadAttempt,
    replace_invalid_yaml,
)
from reconcilers.jobs import Draft
from reconcilers.jobs.backoff import note_end, pause_in_words
from reconcilers.settings import format_duration
from reconcilers.task.attempts import time_limit
from reconcilers.task.phases import ErrorKind, Exit, Failure, Phase, State
from reconcilers.task.settings import TaskSettings
from reconcilers.times import seconds

HOW_TO_RESUME = "set spec.suspend to false, as `moorage resume` does, to put it back in the queue"
_ATTEMPTS_KEPT = 10
_LONGEST_MESSAGE, _LONGEST_LOG, _LONGEST_CODE = 2048, 2048, 256  # characters; 50 kB for all ten


class TaskDraft(Draft[Task]):
    @property
    def status(self) -> TaskStatus:
        return self.obj.status

    def show(
        self,
        phase: str,
        message: str = "",
        reason: str | None = None,
        *,
        logs: Sequence[LogLink] = (),
    ) -> None:
        """The links of an earlier attempt stay until there are new ones."""
        status = self.status
        details = (
            replace_invalid_yaml(message[:_LONGEST_MESSAGE]) or None,
            list(logs) or status.logs,
        )
        joins_queue = status.reason == WaitReason.DEPENDENCY != reason
        if phase != status.phase or joins_queue:
            status.phase, status.phase_time, status.phase_version = phase, self.ctx.now(), None
        elif details != (status.message, status.logs):
            status.phase_version = (status.phase_version or 0) + 1
        status.reason, (status.message, status.logs) = reason, details
        status.attempt = status.attempt  # so that 0 is written too

    def end(self, name: str, phase: Phase, settings: TaskSettings, note: str = "") -> None:
        """The attempt has succeeded or failed. The note is for a success."""
        status = self.status
        if not phase.failed:
            self._close(name, None, phase.exit)
            self._finish(TaskPhase.SUCCEEDED, "Succeeded", note)
            return
        failure = phase.cause
        self._close(name, failure, phase.exit)
        if phase.state is State.PERMANENT_FAILURE:
            retry = False
        elif failure.requeue_reason is RequeueReason.DISRUPTED:
            retry = True
        elif failure.kind == ErrorKind.SYSTEM:
            status.system_failures = (status.system_failures or 0) + 1
            retry = status.system_failures <= settings.system_retries
        else:
            status.user_failures = (status.user_failures or 0) + 1
            retry = status.user_failures <= (self.obj.spec.retries or 0)
        summary = f"{failure.code}: {failure.message}"
        if retry:
            began, ended = status.attempts[-1].start_time, status.attempts[-1].end_time
            note_end(status, failure.requeue_reason, seconds(ended) - seconds(began or ended))
            message = f"attempt {status.attempt} failed: {summary}{pause_in_words(status)}"
            self.show(TaskPhase.QUEUED, message, WaitReason.REQUEUED)
            self.warn("Retrying", message)
        else:
            self._finish(TaskPhase.FAILED, "Failed", summary)
            self.warn("Failed", summary)

    def await_files(self, name: str, phase: Phase) -> None:
        """The pods have exited, and may go while the output files, which decide, are read."""
        record = self._attempt(name, phase.cause if phase.failed else None, phase.exit)
        permanent = phase.state is State.PERMANENT_FAILURE
        self.status.unread = UnreadAttempt(**dict(record), permanent=permanent)
        self.status.step = TaskStep.READING

    def unread_phase(self) -> Phase:
        if (unread := self.status.unread) is None:
            raise BadSpec("status.unread has been removed: submit the Task again")
        exit = Exit(unread.pod, unread.node, unread.exit_code, unread.log) if unread.pod else None
        if (error := unread.error) is None:
            return Phase(State.SUCCESS, exit=exit)
        state = State.PERMANENT_FAILURE if unread.permanent else State.RETRYABLE_FAILURE
        failure = Failure(error.code, error.message, ErrorKind(error.kind))
        return Phase(state, failure=failure, exit=exit)

    def close_as_evicted(self, name: str, evict: Evict) -> None:
        """This spends neither budget of retries."""
        self._close(name, Failure(evict.reason, evict.cause, ErrorKind.SYSTEM), None)

    def suspend(self, name: str) -> None:
        """This spends neither budget of retries."""
        if self.status.step:
            self._close(name, Failure(SUSPENDED, "spec.suspend was set", ErrorKind.SYSTEM), None)
        note_end(self.status, RequeueReason.SUSPENDED, 0.0)
        self.show(TaskPhase.SUSPENDED, HOW_TO_RESUME)

    def follow_suspend(self) -> None:
        """Keeps the condition Suspended, whose time says when the Task was last resumed."""
        shown = find_condition(self.status.conditions, SUSPENDED)
        if self.obj.spec.suspend and not self.obj.finished:
            self.set_condition(SUSPENDED, True, "Suspended", HOW_TO_RESUME)
        elif shown and shown.status == "True":
            self.set_condition(SUSPENDED, False, "Finished" if self.obj.finished else "Resumed", "")

    def show_extension(self, extension: Extension | None) -> None:
        """The queue's answer to a `timeout` that was raised during an attempt."""
        if extension is None:
            self.remove_conditions(TIMEOUT_EXTENDED)
            return
        limit = format_duration(extension.time_limit)
        if extension.refusal:
            message = f"it cannot run for {limit}: {extension.refusal}"
            self.set_condition(TIMEOUT_EXTENDED, False, "Refused", message)
        else:
            self.set_condition(TIMEOUT_EXTENDED, True, "Extended", f"it may run for {limit}")

    def follow_timeout(self) -> None:
        """Removes the answer to a raise that has been taken back."""
        if shown := find_condition(self.status.conditions, TIMEOUT_EXTENDED):
            stated, granted = 0, self.status.time_limit_seconds or 0
            with suppress(BadSpec):  # The attempt keeps the limit that it has.
                stated = ceil(time_limit(self.obj))
            if 0 < stated < granted or (shown.status == "False" and stated <= granted):
                self.show_extension(None)

    def abort(self, name: str) -> None:
        if self.status.step in (TaskStep.CREATING, TaskStep.CREATED, TaskStep.READING):
            self._close(name, Failure("Aborted", "spec.abort was set"), None)
        self._finish(TaskPhase.ABORTED, "Aborted", "spec.abort was set")

    def _close(self, name: str, failure: Failure | None, exit: Exit | None) -> None:
        status, record = self.status, self._attempt(name, failure, exit)
        if status.unread:
            record.end_time, status.unread = status.unread.end_time, None
        self.remove_conditions(TIMEOUT_EXTENDED)
        status.error = record.error
        status.attempts = [*status.attempts, record][-_ATTEMPTS_KEPT:]
        if status.step:
            status.step = TaskStep.STOPPING

    def _attempt(self, name: str, failure: Failure | None, exit: Exit | None) -> AttemptRecord:
        number, start, end = self.status.attempt, self.status.start_time, self.ctx.now()
        record = AttemptRecord(number=number, name=name, start_time=start, end_time=end)
        if failure:
            code, message = failure.code[:_LONGEST_CODE], failure.message[:_LONGEST_MESSAGE]
            record.error = TaskError(
                code=replace_invalid_yaml(code),
                kind=failure.kind,
                message=replace_invalid_yaml(message),
            )
        if exit:
            record.pod, record.node, record.exit_code = exit.pod, exit.node, exit.code
            record.log = replace_invalid_yaml(exit.log[-_LONGEST_LOG:]) if exit.log else None
        return record

    def _finish(self, phase: TaskPhase, reason: str, message: str) -> None:
        self.show(phase, message)
        self.status.completion_time = self.ctx.now()
        condition = COMPLETE if phase is TaskPhase.SUCCEEDED else FAILED
        self.set_condition(condition, True, reason, self.status.message or "")
