"""The attempt loop that every plugin shares.

    idle ──admitted──▶ creating ──▶ created ──ended──▶ reading ──▶ stopping ──▶ idle, finished
     ▲                                                                │
     └────────────────────── the next attempt ────────────────────────┘

Only a Task with files to read passes through `reading`.
Each step is saved before the side effect that relies on it.
"""

from contextlib import suppress
from dataclasses import replace

from controller import Json, Kind
from controller.errors import AlreadyExists, ApiError, UnknownKind
from reconcilers.api.codes import TaskPhase, TaskStep, WaitReason
from reconcilers.api.job import QueueStatus
from reconcilers.disruptions import latest_disruption
from reconcilers.jobs import JobMetrics
from reconcilers.jobs.outcomes import hold
from reconcilers.jobs.owned import poll_at, state_before_deletion
from reconcilers.jobs.queueing import fewer_pods
from reconcilers.pods import POD, is_terminating
from reconcilers.task import attempts, cleanup, service
from reconcilers.task.data.files import STORE_RETRY_S, TaskFiles, was_stopped
from reconcilers.task.data.store import StoreDown
from reconcilers.task.draft import TaskDraft
from reconcilers.task.executor import Executor
from reconcilers.task.phases import Exit, Phase, State
from reconcilers.task.plugin import Attempt, Observation
from reconcilers.task.pod.links import links
from reconcilers.task.refusals import QUOTA_RETRY_S, refusal
from reconcilers.times import earliest, seconds
from reconcilers.workloads import pod_sets, progress_of

_PAST_THE_STORE = (WaitReason.MISSING_VOLUME_CLAIM, WaitReason.REFUSED)
_MAY_BE_SUSPENDED = (None, TaskStep.CREATING, TaskStep.CREATED)
_DISRUPTION_EXPLAINS_S = 300.0  # a failure that follows within this time is put down to it
_TASK_PHASES = {
    State.WAITING_FOR_RESOURCES: TaskPhase.WAITING_FOR_RESOURCES,
    State.QUEUED: TaskPhase.QUEUED,
    State.INITIALIZING: TaskPhase.INITIALIZING,
    State.RUNNING: TaskPhase.RUNNING,
}


class AttemptLoop:
    """For one Task, in one reconcile."""

    def __init__(self, draft: TaskDraft, executor: Executor, metrics: JobMetrics) -> None:
        self._draft, self._executor, self._metrics = draft, executor, metrics
        self._plugin, self._settings = executor.plugin, executor.settings

    async def step(self) -> float | None:
        """Moves on, or returns when to be woken, if ever."""
        task, step = self._draft.obj, self._draft.status.step
        # An attempt is observed first, so that one which has just ended is not aborted.
        wake = await self._observe() if step == TaskStep.CREATED else None
        try:
            if self._draft.status.step != step:
                return None
            if task.spec.abort and not task.finished:
                self._draft.abort(attempts.object_name(task, self._plugin))
            elif task.spec.suspend and step in _MAY_BE_SUSPENDED and not task.finished:
                self._draft.suspend(attempts.object_name(task, self._plugin))
                return None
            elif step == TaskStep.CREATING:
                return await self._create()
            elif step == TaskStep.READING:
                await self._read_files()
            elif step == TaskStep.STOPPING:
                return await self._stop()
            elif not (step or task.finished):
                await self._prepare_to_queue()
        except StoreDown as error:
            return await self._wait_for_store(error)
        return wake

    def end(self, phase: Phase) -> None:
        draft = self._draft
        draft.end(attempts.object_name(draft.obj, self._plugin), phase, self._settings)
        if not draft.obj.finished:
            reason = phase.cause.requeue_reason
            draft.once_saved(self._metrics.requeued, draft.obj.kind, reason)

    async def _prepare_to_queue(self) -> None:
        task = self._draft.obj
        self._executor.unblocked.discard(task.key)
        # The store is tried at first sight, and to see whether it is back.
        phase, reason = task.status.phase, task.status.reason
        is_queued = phase == TaskPhase.QUEUED and reason != WaitReason.DEPENDENCY
        is_past_it = is_queued or reason in _PAST_THE_STORE
        if (attempt := await self._attempt()) and not is_past_it:
            await self._with_files(attempt)
            self._executor.unblocked.add(task.key)

    async def _attempt(self) -> Attempt | None:
        if kind := await self._executor.served(self._draft.obj):
            return await self._executor.attempt(self._draft.obj, kind)
        crd = f"{self._plugin.kind.plural}.{self._plugin.kind.group}"
        message = f"waits for the CRD {crd}: install its operator"
        self._draft.show(TaskPhase.WAITING_FOR_RESOURCES, message, WaitReason.MISSING_CRD)
        return None

    async def _with_files(self, attempt: Attempt) -> Attempt:
        task_files = TaskFiles(self._executor.store, attempt)
        return await task_files.prepare(await task_files.write_inputs(attempt))

    async def _create(self) -> float | None:
        draft = self._draft
        await draft.save()
        if (attempt := await self._attempt()) is None:
            return None
        is_local = self._executor.is_local
        # The plan is for our own cluster. With none, the scheduler keeps to the topology.
        admitted = draft.status if is_local else QueueStatus()
        obj = attempts.build(self._plugin, await self._with_files(attempt), admitted)
        if is_local:
            hold(obj)
        if refused := await service.create(self._executor, attempt):
            return self._on_refusal(refused)
        client, created = self._executor.client, None
        try:
            # Other kinds had a strict dry run, and their schema may be older than our gate.
            strict = self._plugin.kind == POD
            created = await client.create(obj, owner=draft.obj if is_local else None, strict=strict)
        except UnknownKind:
            return draft.now  # its CRD has just gone, which the next reconcile will report
        except ApiError as error:
            # A quota is charged before the name is checked, so the object may be there already.
            if (created := await self._executor.find(draft.obj)) is None:
                return self._on_refusal(refusal(error, obj))
        if self._plugin.needs_isolation(self._settings):
            with suppress(AlreadyExists):
                await client.create(attempts.network_policy(created))
        draft.status.step, draft.status.start_time = TaskStep.CREATED, draft.ctx.now()
        return None

    def _on_refusal(self, refused: Phase) -> float | None:
        if refused.ended:
            self.end(refused)
            return None
        self._draft.show(_TASK_PHASES[refused.state], refused.reason)
        return self._draft.now + QUOTA_RETRY_S

    async def _observe(self) -> float | None:
        draft = self._draft
        task, status = draft.obj, draft.status
        obj = await self._executor.find(task)
        phase, attempt = await self._phase_of(obj)
        deadline, limit = attempts.deadline(task, status, seconds(status.start_time)) or (None, "")
        if deadline and draft.now >= deadline and not phase.ended:
            late = Phase.retryable("Timeout", f"the attempt took longer than {limit}")
            pods = (each.pod for each in phase.logs)
            exits = (Exit(p["metadata"]["name"], p.get("spec", {}).get("nodeName")) for p in pods)
            phase = replace(late, logs=phase.logs, exit=next(exits, None))
        shown = _TASK_PHASES.get(phase.state) or status.phase or TaskPhase.QUEUED
        # Links are rendered as of the last change of phase, so the clock alone causes no write.
        changes = phase.ended or shown != status.phase
        found = links(
            phase.logs, attempt, draft.now // 1 if changes else seconds(status.phase_time)
        )
        if not phase.ended:
            draft.show(shown, phase.reason, logs=found)
            self._note_progress(obj)
            return earliest(deadline, phase.recheck_at, poll_at([obj], draft.now))
        status.logs = found or status.logs
        if TaskFiles(self._executor.store, attempt).has_results and not was_stopped(phase):
            draft.await_files(attempt.name, phase)
        else:
            self.end(phase)
        return None

    def _note_progress(self, obj: Json | None) -> None:
        if obj and self._plugin.kind != POD and (progress := progress_of(obj)):
            admitted, status = [each.count for each in pod_sets(obj)], self._draft.status
            status.remaining_pods = fewer_pods(status, admitted, [p.remaining for p in progress])

    async def _phase_of(self, obj: Json | None) -> tuple[Phase, Attempt]:
        task, plugin, executor, now = self._draft.obj, self._plugin, self._executor, self._draft.now
        state = state_before_deletion(obj, executor.before_deletion(task))
        kind = Kind(state["apiVersion"], state["kind"]) if state else plugin.kind
        attempt = attempts.attempt_of(task, plugin, kind, self._settings)
        is_deleted = obj is None or is_terminating(obj)
        pods, lost, phase = await executor.pods(task), executor.lost_pods(task), None
        if state:
            # The pods of a deleted object are being stopped, and their exits mean nothing.
            own, gone = ([], []) if is_deleted else (pods, lost)
            errors, started_at = executor.kubelet_errors, seconds(task.status.start_time)
            phase = self._read(Observation(attempt, state, own, now, gone, errors, started_at))
        if phase is None or (is_deleted and not phase.ended):
            subject = f"{plugin.kind.name} {attempt.name}"
            phase = attempts.deleted_by_others(subject, is_gone=obj is None)
        if phase.state is State.RETRYABLE_FAILURE:
            since = 0.0 if plugin.kind == POD else now - _DISRUPTION_EXPLAINS_S
            if found := latest_disruption([*pods, *lost], since):
                phase = replace(Phase.disrupted(found), logs=phase.logs, exit=phase.exit)
        return phase, attempt

    def _read(self, seen: Observation) -> Phase:
        try:
            return self._plugin.phase(seen)
        except Exception as error:  # abort, the timeout and preemption must still work
            reason = f"the plugin {self._plugin.name} cannot read the status: {error!r}"
            self._draft.ctx.log.error(reason, exc_info=error)
            return Phase(State.UNCHANGED, reason)

    async def _read_files(self) -> None:
        draft, store = self._draft, self._executor.store
        attempt = attempts.attempt_of(draft.obj, self._plugin, self._plugin.kind, self._settings)
        if store is None:
            raise StoreDown("task.data.root is no longer set")
        result = await TaskFiles(store, attempt).result(attempt, draft.unread_phase())
        draft.status.outputs = result.outputs
        self.end(result.phase)

    async def _wait_for_store(self, error: StoreDown) -> float:
        """It gives up its admission, since that capacity would lie idle."""
        draft, status = self._draft, self._draft.status
        if status.step == TaskStep.CREATING:
            if await self._executor.find(draft.obj):  # it was created before a restart
                status.step = TaskStep.CREATED
                return draft.now
            status.step = status.start_time = None
        if status.reason != WaitReason.DATA_STORE_DOWN:  # the error's text varies with each try
            phase = TaskPhase.RUNNING if status.step else TaskPhase.WAITING_FOR_RESOURCES
            draft.show(phase, str(error), WaitReason.DATA_STORE_DOWN)
        return draft.now + STORE_RETRY_S

    async def _stop(self) -> float | None:
        draft = self._draft
        if remaining := await cleanup.stop(draft, self._executor):
            return remaining.wake
        await service.delete(self._executor, draft.obj)
        draft.status.step = None
        if not draft.obj.finished:
            draft.status.attempt += 1
            draft.status.start_time = None
        return None
