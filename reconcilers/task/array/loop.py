"""The reconciler of arrays: does for each sweep the reading and writing that it calls for."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from controller import Context, Event, Json, Key, Manager, Result
from controller.errors import ApiError
from controller.meta import is_controlled_by
from mappers.labels import INDEX, TASK, TASK_UID, labels_of
from reconcilers.admission import Decision, Queue
from reconcilers.api.codes import TaskPhase, TaskStep
from reconcilers.api.job import BadSpec
from reconcilers.api.task import ArrayStatus, Task
from reconcilers.jobs.metrics import Job, JobMetrics
from reconcilers.pods import POD, has_ended, watch_pods
from reconcilers.task import attempts, cleanup
from reconcilers.task.array import finalizer, relabel
from reconcilers.task.array.batches import each, tidy
from reconcilers.task.array.config import FINALIZER, ArrayConfig, plugin
from reconcilers.task.array.files import Files, is_settled
from reconcilers.task.array.members import Is, Member, Members
from reconcilers.task.array.pool import Pool
from reconcilers.task.array.sweep import Sweep
from reconcilers.task.array.tally import End
from reconcilers.task.claims import is_readable
from reconcilers.task.data.exchange import RETRY_S, Exchange
from reconcilers.task.launch import QUOTA_RETRY_S, refusal, rehearse
from reconcilers.task.phases import Phase, State
from reconcilers.task.record import Record
from reconcilers.task.site import Site
from reconcilers.times import seconds

_BY_ARRAY = "array-uid"
_SAVE_INTERVAL_S = 1.0
_ERROR_PAUSE_S = 1.0
_FAILED = "ArrayFailed"
_NO_TOKEN = "Exceeded ResourceManager quota: other arrays hold all tokens"


@dataclass
class _Open:
    uid: str
    sweep: Sweep
    files: Files
    stored: str | None
    """The tally as we last read or wrote it. If status has another, someone else has written."""
    save_at: float = 0.0
    create_at: float = 0.0
    tidy_at: float = 0.0
    over_quota: str = ""
    fatal: Phase | None = None
    admitted: bool = False
    """Whether status has ever shown a member that started."""
    stripped: dict[str, Json] = field(default_factory=dict)
    """By UID: pods that have lost our labels, as they were before."""

    def shorten_pauses(self, now: float) -> None:
        """Or a clock that is set back by a day would stall the array for a day."""
        self.save_at = min(self.save_at, now + _SAVE_INTERVAL_S)
        self.create_at = min(self.create_at, now + QUOTA_RETRY_S)
        self.tidy_at = min(self.tidy_at, now + _ERROR_PAUSE_S)
        self.files.retry_at = min(self.files.retry_at, now + RETRY_S)


class ArrayLoop:
    def __init__(
        self,
        manager: Manager,
        queue: Queue,
        site: Site,
        wake: Callable[[Key, Decision | None], None],
        metrics: JobMetrics,
    ) -> None:
        self._metrics = metrics
        self._client, self._clock = manager.client, manager.clock
        self._queue, self._site, self._wake = queue, site, wake
        self._settings = site.settings
        self._pool = Pool(site.settings.array.token_limit, lambda key: wake(key, None))
        self._open: dict[Key, _Open] = {}
        self._uids: dict[Key, str] = {}
        pods = watch_pods(manager)
        pods.add_index(_BY_ARRAY, _array_uid)
        pods.subscribe(self._on_pod)
        manager.add(finalizer.controller())

    async def prime(self, task: Task) -> None:
        if task.status.step or not task.finished:
            with suppress(BadSpec):
                (await self._opened(task)).sweep.top_up(self._clock().timestamp())

    def on_event(self, event: Event) -> None:
        if event.new is None or (event.key in self._open and not is_readable(event.new)):
            self._uids.pop(event.key, None)
            self._close(event.key)
        else:
            self._uids[event.key] = event.new["metadata"]["uid"]

    async def __call__(self, task: Task, ctx: Context) -> Result | None:
        record = Record(task, ctx)
        try:
            if task.metadata.deletion_timestamp:
                wake = None
            elif task.finished and not task.status.step:
                wake = await cleanup.expire(record, self._settings)
            else:
                wake = await self._advance(record, await self._opened(task))
        except BadSpec as error:
            if not record.task.finished:
                refused = Phase.permanent("BadTaskSpecification", str(error))
                record.end(self._name(task), refused, self._settings)
            await record.save()
            await self._abandon(task)
            record.status.step, wake = None, None
            await record.save()
        finally:
            gone = task.metadata.deletion_timestamp or self._uids.get(task.key) != task.metadata.uid
            if gone or (record.task.finished and not record.status.step):
                self._close(task.key)
        return None if wake is None else Result(requeue_after=wake - record.now)

    async def _opened(self, task: Task) -> _Open:
        stored = task.status.array.members if task.status.array else None
        found = self._open.get(task.key)
        if found and found.stored == stored and found.uid == task.metadata.uid:
            return found
        self._close(task.key)
        fatal = None
        try:
            array = await self._site.attempt(task, POD)
        except BadSpec as error:  # its base template is gone, and the members that run must stop
            array = attempts.attempt_of(task, plugin, POD, self._settings)
            fatal = Phase.permanent("BadTaskSpecification", str(error))
        members = Members(self._queue, self._pool, lambda decision: self._wake(task.key, decision))
        members.priority = task.spec.priority or 0
        members.holding_since = seconds(task.status.hold_timestamp) or None
        config: ArrayConfig = attempts.config_of(plugin, task)
        exchange = Exchange(self._site.store, array)
        sweep = Sweep(array, config, members, self._pool, has_files=exchange.has_results)
        found = _Open(task.metadata.uid, sweep, Files(exchange, sweep), stored, fatal=fatal)
        self._open[task.key] = found
        try:
            index = _BY_ARRAY, task.metadata.uid
            pods = await self._client.list(POD, namespace=task.metadata.namespace, index=index)
        except BaseException:
            self._close(task.key)
            raise
        found.sweep.inbox.extend((pod, False) for pod in pods)  # after what came in meanwhile
        found.sweep.catch_up(self._clock().timestamp())
        return found

    async def _abandon(self, task: Task) -> None:
        """Stop the members of an array that can no longer be read or built."""
        index = _BY_ARRAY, task.metadata.uid
        for pod in await self._client.list(POD, namespace=task.metadata.namespace, index=index):
            if is_controlled_by(pod, task):
                if FINALIZER in pod["metadata"].get("finalizers", ()):
                    await finalizer.remove(pod, self._client)
                if not has_ended(pod):
                    await self._client.delete(pod, missing_ok=True)

    def _close(self, key: Key) -> None:
        if found := self._open.pop(key, None):
            found.sweep.close()

    def _on_pod(self, event: Event) -> None:
        if not self._open:
            return
        old, new = event.old, event.new
        stripped = bool(old and new and relabel.was_stripped(old, new))
        if pod := old if stripped else new or old:
            found = self._open.get(Key(event.key.namespace, labels_of(pod).get(TASK, "")))
            if found and not stripped:
                found.sweep.inbox.append((pod, new is None))
            elif found and is_controlled_by(pod, found.sweep.array.task):
                found.stripped.setdefault(pod["metadata"]["uid"], pod)

    async def _relabel(self, pod: Json, state: _Open) -> None:
        if not await relabel.restore(pod, pod, self._client):
            state.sweep.inbox.append((pod, True))
        del state.stripped[pod["metadata"]["uid"]]

    async def _advance(self, record: Record, state: _Open) -> float | None:
        sweep, files = state.sweep, state.files
        state.shorten_pauses(record.now)
        errors = await each(state.stripped.values(), lambda pod: self._relabel(pod, state))
        if not record.status.step and sweep.total and not state.fatal:
            state.fatal = await rehearse(attempts.build(plugin, sweep.array), self._site)
        sweep.members.set_priority(record.task.spec.priority or 0)
        if not (record.task.finished or state.fatal):
            await files.stage(record.now)
        sweep.catch_up(record.now)
        reading = sweep.members.that_are[Is.READING]
        urgent = reading.values() if files.ready else filter(is_settled, reading.values())
        await each(urgent, lambda member: files.read(member, record.now))
        over = record.task.spec.abort or state.fatal or sweep.verdict is not None
        # A member that has ended is not aborted for being unread, unless the user will not wait.
        unread = reading and not state.fatal and (files.ready or not record.task.spec.abort)
        if over and not unread and not sweep.stopped:
            sweep.stop(record.now)
        if (
            record.status.step and files.ready and not over
        ):  # it is on record that there may be pods
            sweep.top_up(record.now)
            if record.now >= state.create_at:
                state.over_quota = ""
                admitted = sweep.members.that_are[Is.ADMITTED].values()
                errors += await each(admitted, lambda member: self._create(member, state, record))
                if errors:
                    state.create_at = max(state.create_at, record.now + _ERROR_PAUSE_S)
        due = record.now >= state.save_at and self._open.get(record.task.key) is state
        if due:
            await self._save(record, state)
        if over or not files.ready:
            sweep.members.stand_down(record.now)
        elif due:
            sweep.top_up(record.now)
        if record.now >= state.tidy_at and (
            failures := await tidy(sweep, self._client, record.now)
        ):
            errors, state.tidy_at = errors + failures, record.now + _ERROR_PAUSE_S
        if errors:  # not raised, since a growing backoff would hold up every other member
            record.ctx.log.error("a request for a member failed", error=str(errors[0]))
        wake = [sweep.deadline]
        if not (files.ready or record.task.finished):
            wake.append(max(files.retry_at, record.now))
        elif reading:
            wake.append(record.now)
        elif sweep.stopped and not record.task.finished:
            wake.append(max(state.save_at, record.now))
        if state.stripped:
            wake.append(record.now + _ERROR_PAUSE_S)
        if sweep.has_chores:
            wake.append(max(state.tidy_at, sweep.chores_at(record.now)))
        if state.fatal and not sweep.stopped:
            wake.append(record.now)
        if sweep.members.that_are[Is.ADMITTED]:
            wake.append(max(state.create_at, record.now))
        if not due or (record.task.finished and not sweep.members.by_index):
            wake.append(max(state.save_at, record.now))
        return min(filter(None, wake), default=None)

    async def _create(self, member: Member, state: _Open, record: Record) -> None:
        task, sweep = record.task, state.sweep
        if not await state.files.prepare(member, record.now):
            return
        obj = attempts.build(plugin, member.attempt)
        try:
            pod = await self._client.create(obj, owner=task, strict=True)
        except ApiError as error:
            name, namespace = member.attempt.name, task.metadata.namespace
            found = await self._client.find(POD, name, namespace=namespace, live=True)
            if found and is_controlled_by(found, task):
                if relabel.was_stripped(obj, found):
                    found = await relabel.restore(found, obj, self._client)
                sweep.inbox.extend([(found, False)] if found else [])
                return
            verdict = refusal(error, obj)
            if verdict.state is State.PERMANENT_FAILURE:  # so would every other member be
                state.fatal = verdict
            elif verdict.ended:
                sweep.judge(member, verdict, record.now)
            else:
                state.over_quota, state.create_at = verdict.reason, record.now + QUOTA_RETRY_S
        else:
            sweep.started(member, pod, record.now)

    async def _save(self, record: Record, state: _Open) -> None:
        sweep, status = state.sweep, record.status
        members = sweep.members
        state.admitted |= _has_begun(status.array)
        status.array = sweep.tally.status(sweep.total, len(members.that_are[Is.STARTED]))
        if _has_begun(status.array) and not state.admitted:
            waited = record.now - seconds(record.task.metadata.creation_timestamp)
            record.once_saved(self._metrics.admitted, Job.TASK, waited)
        if not status.step:
            status.step, status.start_time = TaskStep.CREATED, record.ctx.now()
        status.hold_timestamp = (
            datetime.fromtimestamp(members.holding_since, UTC) if members.holding_since else None
        )
        if not sweep.stopped:
            self._show(record, state)
        elif not record.task.finished:
            status.logs = sweep.links or None
            await self._finish(record, state)
        elif not (members.by_index or sweep.has_chores or sweep.has_unsaved):
            status.step = None
        if record.changes():
            state.save_at = record.now + _SAVE_INTERVAL_S
        tally = status.array.members
        await record.save()
        state.stored = tally
        while sweep.requeues:
            self._metrics.requeued(Job.MEMBER, sweep.requeues.pop())
        sweep.saved(record.now)

    def _show(self, record: Record, state: _Open) -> None:
        sweep = state.sweep
        that_are, wait = sweep.members.that_are, sweep.wait
        if state.files.outage:
            running = that_are[Is.STARTED] or that_are[Is.READING]
            phase = TaskPhase.RUNNING if running else TaskPhase.WAITING_FOR_RESOURCES
            message = state.files.outage
        elif state.over_quota or (that_are[Is.IDLE] and self._pool.free <= 0):
            phase, message = TaskPhase.WAITING_FOR_RESOURCES, state.over_quota or _NO_TOKEN
        elif len(sweep.members.by_index) > len(that_are[Is.QUEUED]) + len(that_are[Is.IDLE]):
            done = sweep.tally.counts
            phase = TaskPhase.RUNNING
            message = f"{done[End.SUCCEEDED]} of {sweep.total} succeeded, {done[End.FAILED]} failed"
        elif wait is None or wait.message_replacing(record.status.message) == record.status.message:
            phase = TaskPhase(record.status.phase or TaskPhase.QUEUED)
            message = record.status.message or ""
        else:
            phase, message = TaskPhase.QUEUED, wait.message
        record.show(phase, message, sweep.links)

    async def _finish(self, record: Record, state: _Open) -> None:
        sweep, name = state.sweep, self._name(record.task)
        if state.fatal:
            record.end(name, state.fatal, self._settings)
            return
        verdict = None
        if sweep.verdict is not None:
            summary = sweep.tally.summary(self._settings.array.max_error_length)
            phase = Phase(State.SUCCESS) if sweep.verdict else Phase.permanent(_FAILED, summary)
            verdict = await state.files.conclude(phase, record.now)
        if verdict:
            record.status.outputs = verdict.outputs
            record.end(name, verdict.phase, self._settings, verdict.phase.reason)
        elif record.task.spec.abort:
            record.abort(name)
        else:
            record.show(TaskPhase.RUNNING, state.files.outage or "gathers its outputs")

    def _name(self, task: Task) -> str:
        return attempts.object_name(task, plugin)


def _has_begun(array: ArrayStatus | None) -> bool:
    return bool(array and (array.active or array.succeeded or array.failed))


def _array_uid(pod: Json) -> list[str]:
    labels = labels_of(pod)
    return [labels[TASK_UID]] if INDEX in labels and TASK_UID in labels else []
