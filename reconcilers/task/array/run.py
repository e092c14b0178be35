"""The requests that one array makes: it creates members, saves the tally, and cleans up."""

from functools import partial

from controller import Json
from controller.errors import ApiError, Error
from controller.meta import is_controlled_by
from reconcilers.admission import Wait
from reconcilers.api.codes import TaskPhase, TaskStep, WaitReason
from reconcilers.api.task import ArrayStatus, Task
from reconcilers.jobs import JobFramework
from reconcilers.jobs.batches import drain_batch, run_batch
from reconcilers.jobs.checks import recheck_at
from reconcilers.jobs.obstacles import Malformed
from reconcilers.pods import POD
from reconcilers.task import attempts
from reconcilers.task.array import relabel
from reconcilers.task.array.config import ArrayConfig, member_of, plugin
from reconcilers.task.array.files import ArrayFiles, needs_no_files
from reconcilers.task.array.members import Member, Members, MemberState
from reconcilers.task.array.state import ArrayState
from reconcilers.task.array.tally import End
from reconcilers.task.data.files import STORE_RETRY_S, TaskFiles
from reconcilers.task.draft import HOW_TO_RESUME, TaskDraft
from reconcilers.task.executor import Executor
from reconcilers.task.phases import Phase, State
from reconcilers.task.plugin import Attempt
from reconcilers.task.refusals import QUOTA_RETRY_S, refusal
from reconcilers.times import earliest, seconds

_SHORTEST_SAVE_INTERVAL_S = 1.0
_ERROR_PAUSE_S = 1.0
_NO_TOKEN = "Exceeded ResourceManager quota: other arrays hold all tokens"


class ArrayRun:
    def __init__(
        self,
        array: Attempt,
        members: Members,
        executor: Executor,
        jobs: JobFramework,
        fatal: Phase | None,
    ) -> None:
        """`fatal` is a failure that ends the whole array. Raises `BadSpec`."""
        task_files, config = TaskFiles(executor.store, array), array.config
        assert isinstance(config, ArrayConfig)
        self.state = ArrayState(
            array,
            config,
            members,
            has_files=task_files.has_results,
            kubelet_errors=executor.kubelet_errors,
        )
        self.to_relabel: dict[str, Json] = {}
        """By UID: pods that have lost our labels, as they were before."""
        self._files = ArrayFiles(task_files, self.state)
        self._members, self._executor, self._client = members, executor, executor.client
        self._metrics, self._checks, self._fatal = jobs.metrics, jobs.checks, fatal
        self._start_timeout = jobs.queue.settings.start_timeout
        self._saved = array.task.status.array
        self._has_begun = _has_begun(self._saved)
        self._save_at = self._create_at = self._clean_up_at = 0.0
        self._over_quota, self._over_quota_since = "", 0.0
        self._obstacle: Wait | None = None
        self._check_at = 0.0
        self._is_closed = False

    def is_of(self, task: Task) -> bool:
        """False if someone else has written its tally since we last read or wrote it."""
        ours, stored = (each and each.members for each in (self._saved, task.status.array))
        return ours == stored and task.metadata.uid == self.state.array.task.metadata.uid

    def close(self) -> None:
        self._is_closed = self.state.stopped = True
        self._members.close()

    async def advance(self, draft: TaskDraft) -> float | None:
        state, files, members = self.state, self._files, self._members
        self._shorten_pauses(draft.now)
        errors = await drain_batch(self.to_relabel, self._relabel)
        await self._check(draft)
        priority, time_limit = draft.obj.spec.priority or 0, attempts.time_limit(draft.obj)
        members.pods.update(priority, time_limit, is_checked=not self._fatal)
        if not (draft.obj.finished or self._fatal):
            await files.stage(draft.now)
        state.set_timeout(draft.obj.spec.timeout, draft.now)
        state.process_events(draft.now)
        is_over = await self._read_results(draft)
        if is_suspended := bool(draft.obj.spec.suspend) and not is_over:
            state.suspend(draft.now)
        if is_over or is_suspended:  # only progress waits for a long sweep's save interval
            self._save_at = min(self._save_at, draft.now + _SHORTEST_SAVE_INTERVAL_S)
        # A member starts only once the step records that there may be pods.
        may_start = files.ready and not (is_over or is_suspended or self._obstacle)
        if draft.status.step and may_start:
            state.queue_members(draft.now)
            errors += await self._create_admitted(draft)
        if has_saved := draft.now >= self._save_at and not self._is_closed:
            await self._save(draft)
        if not may_start:
            members.leave_queue(draft.now)
        elif has_saved:
            state.queue_members(draft.now)
        if draft.now >= self._clean_up_at and (
            failures := await state.cleanup.run(self._client, draft.now, draft.save_logs)
        ):
            errors, self._clean_up_at = errors + failures, draft.now + _ERROR_PAUSE_S
        if errors:  # they are not raised, since a growing backoff would hold up every other member
            draft.ctx.log.error("a request for a member failed", error=str(errors[0]))
        return self._next_wake(draft, has_saved=has_saved)

    async def _check(self, draft: TaskDraft) -> None:
        """Before the first member, and then every few seconds while members are starting."""
        state, now = self.state, draft.now
        if state.total and now >= self._check_at and not (state.stopped or self._fatal):
            member = member_of(state.array, 0, 0, interruptible=state.array.interruptible)
            attempt = attempts.to_check(plugin, member)
            # A refusal of a member is a reason to doubt an earlier answer.
            not_before = self._members.pods.paused_at
            try:
                (result,) = (await self._checks.everywhere(attempt, not_before)).values()
            except Malformed as error:
                self._fatal = attempts.bad_spec(error)
                return
            self._obstacle = result.obstacle
            since = seconds(draft.status.phase_time) if result.obstacle else 0.0
            self._check_at = recheck_at(now, since or now)
            self._members.set_injected(result.injected)

    def _shorten_pauses(self, now: float) -> None:
        """Without this, a clock that is set back by a day would stall the array for a day."""
        self._save_at = min(self._save_at, now + self.state.config.save_interval)
        self._create_at = min(self._create_at, now + QUOTA_RETRY_S)
        self._check_at = min(self._check_at, recheck_at(now, 0.0))
        self._clean_up_at = min(self._clean_up_at, now + _ERROR_PAUSE_S)
        self._files.retry_at = min(self._files.retry_at, now + STORE_RETRY_S)

    def _next_wake(self, draft: TaskDraft, *, has_saved: bool) -> float | None:
        state, by_state = self.state, self._members.by_state
        now, finished = draft.now, draft.obj.finished
        wake = [state.deadline]
        if not (self._files.ready or finished):
            wake.append(max(self._files.retry_at, now))
        elif by_state[MemberState.READING]:
            wake.append(now)
        elif state.stopped and not finished:
            wake.append(max(self._save_at, now))
        if self._obstacle and not state.stopped:
            wake.append(self._check_at)
        if self.to_relabel:
            wake.append(now + _ERROR_PAUSE_S)
        if due := state.cleanup.due_at(now):
            wake.append(max(self._clean_up_at, due))
        if self._fatal and not state.stopped:
            wake.append(now)
        if by_state[MemberState.ADMITTED]:
            wake.append(max(self._create_at, now))
        if not has_saved or (finished and not self._members.by_index):
            wake.append(max(self._save_at, now))
        return earliest(*wake)

    async def _relabel(self, pod: Json) -> None:
        if not await relabel.restore(pod, pod, self._client):
            self.state.inbox.append((pod, True))

    async def _read_results(self, draft: TaskDraft) -> bool:
        """Returns whether the array is over, and then stops it."""
        state, files, abort = self.state, self._files, draft.obj.spec.abort
        reading = self._members.by_state[MemberState.READING]
        readable = reading.values() if files.ready else filter(needs_no_files, reading.values())
        await run_batch(readable, lambda member: files.read(member, draft.now))
        is_over = bool(abort or self._fatal or state.verdict is not None)
        # A member that has ended is not aborted for being unread, unless the user will not wait.
        awaits_files = reading and not self._fatal and (files.ready or not abort)
        if is_over and not awaits_files and not state.stopped:
            state.stop(draft.now)
        return is_over

    async def _create_admitted(self, draft: TaskDraft) -> list[Error]:
        if draft.now < self._create_at:
            return []
        self._over_quota, admitted = "", self._members.by_state[MemberState.ADMITTED].values()
        if errors := await run_batch(admitted, partial(self._create, draft)):
            self._create_at = max(self._create_at, draft.now + _ERROR_PAUSE_S)
        self._over_quota_since = (self._over_quota_since or draft.now) if self._over_quota else 0.0
        if self._over_quota and 0 < self._start_timeout <= draft.now - self._over_quota_since:
            self.state.give_back(self._over_quota, draft.now)
        return errors

    async def _create(self, draft: TaskDraft, member: Member) -> None:
        task, state = draft.obj, self.state
        if not await self._files.prepare(member, draft.now):
            return
        obj = attempts.build(plugin, member.attempt, member.queue_status)
        try:
            pod = await self._client.create(obj, owner=task, strict=True)
        except ApiError as error:
            name, namespace = member.attempt.name, task.metadata.namespace
            found = await self._client.find(POD, name, namespace=namespace, live=True)
            if found and is_controlled_by(found, task):
                if relabel.was_stripped(obj, found):
                    found = await relabel.restore(found, obj, self._client)
                state.inbox.extend([(found, False)] if found else [])
            elif (phase := refusal(error, obj)).state is State.PERMANENT_FAILURE:
                self._fatal = phase  # every other member would be refused too
            elif phase.ended:
                state.record_result(member, phase, draft.now)
            else:
                self._over_quota, self._create_at = phase.reason, draft.now + QUOTA_RETRY_S
        else:
            state.started(member, pod, draft.now)

    async def _save(self, draft: TaskDraft) -> None:
        state, status, members = self.state, draft.status, self._members
        status.array = state.tally.status(state.total, len(members.by_state[MemberState.STARTED]))
        if has_just_begun := _has_begun(status.array) and not self._has_begun:
            waited = draft.now - draft.obj.waits_since
            draft.once_saved(self._metrics.admitted, draft.obj.kind, waited)
        if not status.step:
            status.step, status.start_time = TaskStep.CREATED, draft.ctx.now()
        members.pods.before_save(draft, self._metrics)
        draft.show_extension(members.pods.extension)
        while state.disruptions:
            failure = state.disruptions.pop()
            draft.warn(failure.code, f"{failure.message}, and its index runs again")
        if not state.stopped:
            draft.show(*self._progress(draft), logs=state.links)
        elif not draft.obj.finished:
            status.logs = state.links or None
            await self._finish(draft)
        elif not (members.by_index or state.unsaved or state.cleanup.due_at(draft.now)):
            status.step = None
        if draft.changes():
            self._save_at = draft.now + state.config.save_interval
        tally = status.array
        await draft.save()
        self._saved, self._has_begun = tally, self._has_begun or has_just_begun
        state.saved(draft.now)

    def _progress(self, draft: TaskDraft) -> tuple[str, str, str | None]:
        """The phase, the message and the reason."""
        members, status, counts = self._members, draft.status, self.state.tally.counts
        count = {state: len(each) for state, each in members.by_state.items()}
        if draft.obj.spec.suspend:
            return TaskPhase.SUSPENDED, HOW_TO_RESUME, None
        if self._files.outage:
            runs = count[MemberState.STARTED] or count[MemberState.READING]
            phase = TaskPhase.RUNNING if runs else TaskPhase.WAITING_FOR_RESOURCES
            return phase, self._files.outage, WaitReason.DATA_STORE_DOWN
        if self._over_quota or (count[MemberState.DUE] and members.tokens.free <= 0):
            return TaskPhase.WAITING_FOR_RESOURCES, self._over_quota or _NO_TOKEN, None
        started = members.by_state[MemberState.STARTED].values()
        shown = [member.shown for member in started if member.shown]
        has_results = count[MemberState.READING] or count[MemberState.RESULT_UNSAVED]
        if has_results or any(each.state is State.RUNNING for each in shown):
            succeeded = f"{counts[End.SUCCEEDED]} of {self.state.total} succeeded"
            return TaskPhase.RUNNING, f"{succeeded}, {counts[End.FAILED]} failed", None
        if wait := self._obstacle:
            return TaskPhase.WAITING_FOR_RESOURCES, wait.message, wait.reason
        if shown or count[MemberState.ADMITTED]:
            first = next((each for each in shown if each.state is State.INITIALIZING), None)
            reason = (first or shown[0]).reason if shown else "admitted"
            return TaskPhase.INITIALIZING if first else TaskPhase.QUEUED, reason, None
        if wait := members.pods.wait:
            return TaskPhase.QUEUED, wait.message_replacing(status.message), wait.reason
        if status.phase == TaskPhase.QUEUED:
            return status.phase, status.message or "", status.reason
        return TaskPhase.QUEUED, "", None

    async def _finish(self, draft: TaskDraft) -> None:
        state, name, settings = self.state, self.state.array.name, self.state.array.settings
        result = None
        if state.verdict is not None and not self._fatal:
            errors = state.tally.summary(settings.array.max_error_length)
            phase = (
                Phase(State.SUCCESS) if state.verdict else Phase.permanent("ArrayFailed", errors)
            )
            result = await self._files.conclude(phase, draft.now)
        if self._fatal:
            draft.end(name, self._fatal, settings)
        elif result:
            draft.status.outputs = result.outputs
            draft.end(name, result.phase, settings, result.phase.reason)
        elif draft.obj.spec.abort:
            draft.abort(name)
        else:
            draft.show(TaskPhase.RUNNING, self._files.outage or "gathers its outputs")


def _has_begun(array: ArrayStatus | None) -> bool:
    return bool(array and (array.active or array.succeeded or array.failed))
