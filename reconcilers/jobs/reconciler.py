"""The one reconciler of jobs: it advances a job, files its claim, and takes the decision."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic

from controller import Context, Key, Result
from reconcilers.admission import Admit, AnyQueue, Decision, Evict, Extension, Stage, Wait
from reconcilers.api.codes import FOR_CAPACITY, FOR_OBSTACLE, RequeueReason, WaitReason
from reconcilers.api.job import BadSpec
from reconcilers.jobs.adapter import Adapter, D, JobState, R
from reconcilers.jobs.checks import Checks, recheck_at
from reconcilers.jobs.claims import Claims
from reconcilers.jobs.draft import Draft, status_of
from reconcilers.jobs.logs import LogSaver
from reconcilers.jobs.metrics import JobMetrics
from reconcilers.jobs.queueing import record
from reconcilers.settings import format_duration
from reconcilers.times import earliest

_CHECKED = Wait(WaitReason.REQUEUED, "what held it up is gone", "it is back in the queue")
_MAY_PREEMPT_FOR_S = 15.0  # after a fresh check


class JobReconciler(Generic[R, D]):
    def __init__(
        self,
        adapter: Adapter[R, D],
        queue: AnyQueue,
        metrics: JobMetrics,
        checks: Checks,
        logs: LogSaver,
        restored: asyncio.Event,
    ) -> None:
        self.claims = Claims(queue, adapter)
        self._adapter, self._queue, self._metrics = adapter, queue, metrics
        self._checks, self._logs, self._restored = checks, logs, restored

    async def __call__(self, job: R, ctx: Context) -> Result | None:
        await self._restored.wait()
        if not self.claims.exists(job):  # Its last event was the one by which it left the queue.
            return None
        draft = self._adapter.draft(job, ctx)
        draft.save_logs = partial(self._logs.save, job, partial(self._adapter.wake, job.key))
        try:
            if (state := self._adapter.state(job)) is None or _is_past_its_check(state):
                with suppress(BadSpec):  # it is raised again below, where the job can be failed
                    await self.claims.update(job)
            wake = await self._advance(draft)
            self._note_start(draft)
            await draft.save()
            await self.claims.update(draft.obj)
        finally:
            if not self.claims.exists(job):
                self._adapter.forget(job.key)
        return None if wake is None else Result(requeue_after=wake - draft.now)

    async def _advance(self, draft: D) -> float | None:
        """Take the job as far as it can go now."""
        adapter = self._adapter
        while True:
            progress, state, wake = adapter.progress(draft.obj), adapter.state(draft.obj), None
            if state and state.stage is Stage.ADMITTED and not state.has_objects:
                self._take_decision(draft)  # an evicted job need not create its objects first
            try:
                if adapter.progress(draft.obj) == progress:
                    wake = await adapter.advance(draft)
                if adapter.progress(draft.obj) == progress:
                    wake = earliest(wake, await self._ask_for_admission(draft))
                    self._take_decision(draft)
                if adapter.progress(draft.obj) == progress:
                    wake = earliest(wake, await self._watch_start(draft), self._watch_time(draft))
            except BadSpec as error:
                adapter.fail(draft, error)
            if adapter.progress(draft.obj) == progress:
                return wake

    async def _ask_for_admission(self, draft: D) -> float | None:
        """Returns when to check the job again, if a cluster would refuse it."""
        if (state := self._adapter.state(draft.obj)) is None or state.stage is not Stage.WAITING:
            return None
        await draft.save()  # the queue must not hear of an attempt that is not on record
        await self.claims.update(draft.obj)
        decision = self._queue.decision(_id(draft, state))
        is_blocked = state.reason in FOR_OBSTACLE or bool(self.claims.refused_by(draft.obj))
        is_first = decision and state.reason not in FOR_CAPACITY
        would_preempt = isinstance(decision, Wait) and decision.awaits_check
        if is_blocked or is_first or would_preempt or isinstance(decision, Admit):
            is_blocked = await self._check(draft, state, would_preempt=would_preempt)
        return recheck_at(draft.now, state.since) if is_blocked else None

    async def _check(self, draft: D, state: JobState, *, would_preempt: bool) -> bool:
        """Returns whether some cluster would refuse the job."""
        attempt, status = await self._adapter.objects(draft.obj), status_of(draft.obj)
        # An answer from before an attempt that has failed may have been the very mistake.
        not_before = state.since if status.early_failures else 0.0
        not_before = draft.now if would_preempt else not_before  # others' work is at stake
        results = await self._checks.everywhere(attempt, not_before) if attempt else {}
        obstacles = {name: each.obstacle for name, each in results.items() if each.obstacle}
        if obstacles and len(obstacles) == len(results):
            name, obstacle = next(iter(obstacles.items()))
            cause = f"{name}: {obstacle.cause}" if name else obstacle.cause
            self._adapter.on_wait(draft, replace(obstacle, cause=cause))
            return True
        for name in obstacles.keys() - self.claims.refused_by(draft.obj):
            draft.warn(obstacles[name].reason, f"{name}: {obstacles[name].cause}")
        injected = next((each.injected for each in results.values() if each.injected), ())
        self.claims.follow_check(
            draft.obj,
            injected,
            frozenset(obstacles),
            draft.now + _MAY_PREEMPT_FOR_S if would_preempt else 0.0,
        )
        if state.reason in FOR_OBSTACLE:
            self._adapter.on_wait(draft, _CHECKED)
        return bool(obstacles)

    async def _watch_start(self, draft: D) -> float | None:
        """Give the capacity back if pods are overdue because the API server refuses them."""
        state, timeout = self._adapter.state(draft.obj), self._queue.settings.start_timeout
        if not timeout or state is None or state.stage is not Stage.ADMITTED:
            return None
        if status_of(draft.obj).started or self._queue.has_started(_id(draft, state)):
            return None
        if draft.now < state.since + timeout:
            return state.since + timeout
        with suppress(BadSpec):
            if cause := await self._why_not_created(draft, state):
                self._record(draft, state, Evict(RequeueReason.NOT_STARTED, cause))
        return draft.now + max(timeout, (draft.now - state.since) / 2)

    def _watch_time(self, draft: D) -> float | None:
        state, status = self._adapter.state(draft.obj), status_of(draft.obj)
        if not (status.deadline and state and state.stage in (Stage.ADMITTED, Stage.ENDED)):
            return None
        if draft.now < (deadline := status.deadline.timestamp()):
            return deadline
        limit = format_duration(status.time_limit_seconds or 0)
        self._adapter.on_time_limit(draft, f"it has run for longer than its time limit of {limit}")
        return None

    async def _why_not_created(self, draft: D, state: JobState) -> str | None:
        missing = self._queue.uncreated_pod_sets(_id(draft, state))
        cluster = self.claims.cluster_of(draft.obj)
        if not missing or cluster not in self._checks.clusters:
            return None
        if (attempt := await self._adapter.objects(draft.obj)) is None:
            return None
        attempt = attempt._replace(objects=()) if state.has_objects else attempt
        return await self._checks.why_not_created(cluster, attempt, missing, draft.now)

    def _take_decision(self, draft: D) -> None:
        """If there is none yet, it is a moment away and will wake the job."""
        if (state := self._adapter.state(draft.obj)) and state.reason not in FOR_OBSTACLE:
            self._record(draft, state, self._queue.decision(_id(draft, state)))

    def _record(self, draft: D, state: JobState, decision: Decision | None) -> None:
        kind = draft.obj.kind
        if record(decision, state, status_of(draft.obj), draft.now):
            match decision:
                case Wait():
                    self._adapter.on_wait(draft, decision)
                case Admit():
                    self._adapter.on_admit(draft, decision)
                    if decision.warning:
                        draft.warn("TopologyIgnored", decision.warning)
                    draft.once_saved(self._metrics.admitted, kind, draft.now - state.since)
                case Extension():
                    self._adapter.on_extension(draft, decision)
                case Evict():
                    self._adapter.on_evict(draft, decision)
                    draft.warn(decision.reason, decision.cause)
                    draft.once_saved(self._metrics.requeued, kind, decision.reason)

    def _note_start(self, draft: D) -> None:
        """Set `started` in a write that the job makes anyway. Until then the queue remembers it."""
        status = status_of(draft.obj)
        if not status.started and (state := self._adapter.state(draft.obj)):
            has_started = state.has_objects and self._queue.has_started(_id(draft, state))
            if has_started and draft.changes():
                status.started = True


def _is_past_its_check(state: JobState) -> bool:
    return state.stage is not Stage.WAITING or state.reason in FOR_CAPACITY


def _id(draft: Draft[Any], state: JobState) -> Key:
    return Key(draft.obj.metadata.namespace, state.run)
