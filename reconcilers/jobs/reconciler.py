"""The one reconciler of jobs: it advances a job, files its claim, and takes the decision."""

import asyncio
from contextlib import suppress
from typing import Any, Generic

from controller import Context, Key, Result
from reconcilers.admission import Admit, AnyQueue, Evict, Stage, Wait
from reconcilers.api.job import BadSpec
from reconcilers.jobs.adapter import Adapter, D, JobState, R
from reconcilers.jobs.claims import Claims
from reconcilers.jobs.draft import Draft, status_of
from reconcilers.jobs.injection import Injections
from reconcilers.jobs.metrics import JobMetrics
from reconcilers.jobs.queueing import record


class JobReconciler(Generic[R, D]):
    def __init__(
        self,
        adapter: Adapter[R, D],
        queue: AnyQueue,
        metrics: JobMetrics,
        injections: Injections,
        restored: asyncio.Event,
    ) -> None:
        self.claims = Claims(queue, adapter)
        self._adapter, self._queue, self._metrics = adapter, queue, metrics
        self._injections, self._restored = injections, restored

    async def __call__(self, job: R, ctx: Context) -> Result | None:
        await self._restored.wait()
        draft = self._adapter.draft(job, ctx)
        try:
            if (state := self._adapter.state(job)) is None or state.is_checked:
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
                    await self._ask_for_admission(draft)
                    self._take_decision(draft)
            except BadSpec as error:
                adapter.fail(draft, error)
            if adapter.progress(draft.obj) == progress:
                return wake

    async def _ask_for_admission(self, draft: D) -> None:
        if (state := self._adapter.state(draft.obj)) and state.stage is Stage.WAITING:
            await draft.save()  # the queue must not hear of an attempt that is not on record
            await self.claims.update(draft.obj)
            if not state.is_checked and (decision := self._queue.decision(_id(draft, state))):
                await self._adapter.check(draft, decision)
            if isinstance(decision := self._queue.decision(_id(draft, state)), Admit):
                await self.claims.count_injected(draft.obj, self._injections, decision.cluster)

    def _take_decision(self, draft: D) -> None:
        """If there is none yet, it is a moment away and will wake the job."""
        state, kind = self._adapter.state(draft.obj), draft.obj.kind
        decision = self._queue.decision(_id(draft, state)) if state else None
        if state and record(decision, state.stage, status_of(draft.obj)):
            match decision:
                case Wait():
                    self._adapter.on_wait(draft, decision)
                case Admit():
                    self._adapter.on_admit(draft, decision)
                    if decision.warning:
                        draft.warn("TopologyIgnored", decision.warning)
                    draft.once_saved(self._metrics.admitted, kind, draft.now - state.since)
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


def _id(draft: Draft[Any], state: JobState) -> Key:
    return Key(draft.obj.metadata.namespace, state.run)
