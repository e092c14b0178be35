"""The attempt loop that every plugin shares.

    idle ──admitted──▶ creating ──▶ created ──ended──▶ reading ──▶ stopping ──▶ idle, finished
     ▲                                                                │
     └────────────────────── the next attempt ────────────────────────┘

Only a Task with files to read passes through `reading`.
Each step is saved before the side effect that relies on it.
"""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from controller import Context, Event, Json, Kind, Result
from controller.errors import UnknownKind
from reconcilers.admission import Admit, Evict, Wait
from reconcilers.api.codes import TaskPhase, TaskStep
from reconcilers.api.job import BadSpec
from reconcilers.api.task import Task
from reconcilers.jobs.metrics import Job, JobMetrics, Requeue
from reconcilers.jobs.owned import UNWATCHED_POLL_S, is_watched, state_before_deletion
from reconcilers.pods import POD, is_terminating
from reconcilers.task import attempts, cleanup
from reconcilers.task.claims import Claims, Unqueued
from reconcilers.task.data.exchange import RETRY_S, Exchange, was_stopped
from reconcilers.task.data.store import WAITING, StoreDown
from reconcilers.task.launch import QUOTA_RETRY_S, launch, rehearse
from reconcilers.task.metrics import requeue_after
from reconcilers.task.phases import ErrorKind, Exit, Phase, State
from reconcilers.task.plugin import Attempt, Observation
from reconcilers.task.pod.links import links
from reconcilers.task.record import Record
from reconcilers.task.site import Site
from reconcilers.times import seconds

_SHOWN = {
    State.WAITING_FOR_RESOURCES: TaskPhase.WAITING_FOR_RESOURCES,
    State.QUEUED: TaskPhase.QUEUED,
    State.INITIALIZING: TaskPhase.INITIALIZING,
    State.RUNNING: TaskPhase.RUNNING,
}


class Loop:
    def __init__(self, site: Site, claims: Claims | Unqueued, metrics: JobMetrics) -> None:
        self._site = site
        self._claims = claims
        self._metrics = metrics
        self._plugin = site.plugin
        self._settings = site.settings

    async def prime(self, task: Task) -> None:
        """Put the claim of a Task that was there before the start."""
        await self._claims.update(task)
        waits = not (task.finished or task.status.step or task.spec.abort)
        if waits and (kind := await self._site.served(task)):
            with suppress(BadSpec):
                self._claims.wait(await self._site.attempt(task, kind))

    def on_event(self, event: Event) -> None:
        self._claims.on_event(event)

    async def __call__(self, task: Task, ctx: Context) -> Result | None:
        if task.metadata.deletion_timestamp:  # the garbage collector takes what it owns
            self._claims.drop(task.key)
            return None
        record, position = Record(task, ctx), None
        while position != (position := _position(record)):
            try:
                wake = await self._step(record)
            except BadSpec as error:
                self._end(record, Phase.permanent("BadTaskSpecification", str(error)))
            except StoreDown as error:
                wake = await self._wait_for_store(record, error)
                break
        await record.save()
        await self._claims.update(record.task)
        return None if wake is None else Result(requeue_after=wake - record.now)

    async def _step(self, record: Record) -> float | None:
        """Moves on, or returns when to be woken, if ever."""
        task, step = record.task, record.status.step
        if step == TaskStep.CREATED:  # what has just ended is neither aborted nor preempted
            wake = await self._watch(record)
            if record.status.step == TaskStep.CREATED:
                self._interrupt(record)
            return wake
        if not task.finished and self._interrupt(record):
            return None
        if step == TaskStep.CREATING:
            return await self._create(record)
        if step == TaskStep.READING:
            await self._read(record)
            return None
        if step == TaskStep.STOPPING:
            return await self._stop(record)
        return await (
            cleanup.expire(record, self._settings) if task.finished else self._queue(record)
        )

    def _interrupt(self, record: Record) -> bool:
        name = attempts.object_name(record.task, self._plugin)
        if record.task.spec.abort:
            record.abort(name)
            return True
        decision = self._claims.decision(record.task)
        if isinstance(decision, Evict) and record.status.step in (
            TaskStep.CREATING,
            TaskStep.CREATED,
        ):
            record.evict(name, decision)
            record.once_saved(self._metrics.requeued, Job.TASK, Requeue(decision.reason))
            return True
        return False

    async def _queue(self, record: Record) -> None:
        task, status = record.task, record.status
        if (attempt := await self._attempt(record)) is None:
            self._claims.drop(task.key)
            return
        if status.phase != TaskPhase.QUEUED:  # at first sight, and to see if the store is back
            await self._prepared(attempt)
        self._claims.wait(attempt)
        decision = self._claims.decision(task)
        if decision is None:  # it is a moment away, and will wake us
            return
        untried = status.attempt == 0 and status.phase != TaskPhase.QUEUED
        if untried and (isinstance(decision, Wait) or self._plugin.kind != POD):
            obj = attempts.build(self._plugin, attempt)
            if verdict := await rehearse(obj, self._site):
                self._end(record, verdict)
                return
            decision = self._claims.decision(task)
        match decision:
            case Wait() as wait:
                if wait.message_replacing(status.message) != status.message:
                    record.show(TaskPhase.QUEUED, wait.message)
                if wait.holding_since:
                    status.hold_timestamp = datetime.fromtimestamp(wait.holding_since, UTC)
            case Admit(hosts):
                ended = status.attempts[-1].end_time if status.attempts else None
                waited = record.now - seconds(ended or task.metadata.creation_timestamp)
                record.once_saved(self._metrics.admitted, Job.TASK, waited)
                record.show(TaskPhase.QUEUED, "admitted")
                status.step, status.start_time = TaskStep.CREATING, record.ctx.now()
                status.hold_timestamp = None
                status.preferred_nodes = [list(h) for h in hosts] if status.strandings else None

    async def _attempt(self, record: Record) -> Attempt | None:
        if kind := await self._site.served(record.task):
            return await self._site.attempt(record.task, kind)
        crd = f"{self._plugin.kind.plural}.{self._plugin.kind.group}"
        record.show(
            TaskPhase.WAITING_FOR_RESOURCES, f"waits for the CRD {crd}: install its operator"
        )
        return None

    async def _prepared(self, attempt: Attempt) -> Attempt:
        exchange = Exchange(self._site.store, attempt)
        return await exchange.prepare(await exchange.stage(attempt))

    async def _create(self, record: Record) -> float | None:
        await record.save()
        task, status = record.task, record.status
        await self._claims.update(task)
        if (attempt := await self._attempt(record)) is None:
            return None
        attempt = await self._prepared(attempt)
        obj = attempts.build(self._plugin, attempt, status.preferred_nodes or ())
        try:
            refusal = await launch(task, obj, self._site)
        except UnknownKind:
            return record.now  # its CRD has just gone, which the next look will report
        if refusal is None:
            status.step, status.start_time = TaskStep.CREATED, record.ctx.now()
        elif refusal.ended:
            self._end(record, refusal)
        else:
            record.show(_SHOWN[refusal.state], refusal.reason)
            return record.now + QUOTA_RETRY_S
        return None

    async def _watch(self, record: Record) -> float | None:
        task, status = record.task, record.status
        obj = await self._site.find(task)
        phase, attempt = await self._observe(record, obj)
        timeout = attempts.duration(task.spec.timeout, "timeout")
        # Stored times are rounded down, and an attempt must get all of its time.
        deadline = seconds(status.start_time) + 1 + timeout if timeout else None
        if deadline and record.now >= deadline and not phase.ended:
            late = Phase.retryable("Timeout", f"the attempt took longer than {task.spec.timeout}")
            hung = phase.logs[0].pod if phase.logs else None
            where = (
                Exit(hung["metadata"]["name"], hung.get("spec", {}).get("nodeName"))
                if hung
                else None
            )
            phase = replace(late, logs=phase.logs, exit=where)
        shown = _SHOWN.get(phase.state) or status.phase or TaskPhase.QUEUED
        # Rendered as of the last change of phase, so that the clock alone causes no write.
        changing = phase.ended or shown != status.phase
        found = links(
            phase.logs, attempt, record.now // 1 if changing else seconds(status.phase_time)
        )
        if phase.ended:
            status.logs = found or status.logs
            if Exchange(self._site.store, attempt).has_results and not was_stopped(phase):
                record.defer(attempt.name, phase)
            else:
                self._end(record, phase)
            return None
        record.show(shown, phase.reason, found)
        poll = None if obj is None or is_watched(obj) else record.now + UNWATCHED_POLL_S
        return min(filter(None, (deadline, phase.recheck_at, poll)), default=None)

    async def _observe(self, record: Record, obj: Json | None) -> tuple[Phase, Attempt]:
        task, plugin = record.task, self._plugin
        state = state_before_deletion(obj, self._site.before_deletion(task))
        kind = Kind(state["apiVersion"], state["kind"]) if state else plugin.kind
        attempt = attempts.attempt_of(task, plugin, kind, self._settings)
        deleted, phase = obj is None or is_terminating(obj), None
        if state:
            # The pods of a deleted object are being stopped, and their exits mean nothing.
            pods = [] if deleted else await self._site.pods(task)
            try:
                phase = plugin.phase(Observation(attempt, state, pods, record.now))
            except Exception as error:  # abort, the timeout and preemption must still work
                reason = f"the plugin {plugin.name} cannot read the status: {error!r}"
                record.ctx.log.error(reason, exc_info=error)
                phase = Phase(State.UNCHANGED, reason)
        if phase and (phase.ended or not deleted):
            return phase, attempt
        code = "ResourceDeletedExternally" if obj is None else "UnexpectedObjectDeletion"
        message = f"{plugin.kind.name} {attempt.name} was deleted by someone else"
        return Phase.retryable(code, message, ErrorKind.SYSTEM), attempt

    async def _read(self, record: Record) -> None:
        attempt = attempts.attempt_of(record.task, self._plugin, self._plugin.kind, self._settings)
        if self._site.store is None:
            raise StoreDown("task.data.root is no longer set")
        verdict = await Exchange(self._site.store, attempt).verdict(attempt, record.deferred())
        record.status.outputs = verdict.outputs
        self._end(record, verdict.phase)

    async def _wait_for_store(self, record: Record, error: StoreDown) -> float:
        """With no claim, since room that is promised to it would lie idle."""
        status = record.status
        if status.step == TaskStep.CREATING:
            if await self._site.find(record.task):  # made before a restart
                status.step = TaskStep.CREATED
                return record.now
            status.step = status.start_time = None
        self._claims.drop(record.task.key)
        if not (status.message or "").startswith(WAITING):  # its words vary, and each is a write
            phase = TaskPhase.RUNNING if status.step else TaskPhase.WAITING_FOR_RESOURCES
            record.show(phase, str(error))
        return record.now + RETRY_S

    async def _stop(self, record: Record) -> float | None:
        if left := await cleanup.stop(record, self._site):
            return left.wake
        record.status.step = None
        if not record.task.finished:
            record.status.attempt += 1
            record.status.start_time = None
            await record.save()  # the queue must not hear of an attempt that is not on record
        return None

    def _end(self, record: Record, phase: Phase) -> None:
        record.end(attempts.object_name(record.task, self._plugin), phase, self._settings)
        if not record.task.finished:
            record.once_saved(self._metrics.requeued, Job.TASK, requeue_after(phase.cause))


def _position(record: Record) -> tuple[object, ...]:
    return record.status.step, record.status.attempt, record.task.finished
