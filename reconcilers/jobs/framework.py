"""The one reconciler of jobs: it advances a job, files its claim, and takes the decision."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from controller import Context, Controller, Key, Manager, Result, Watch
from reconcilers.admission import Admit, Evict, Fleet, Queue, Stage, Wait
from reconcilers.api.job import BadSpec
from reconcilers.jobs.adapter import Adapter, D, R
from reconcilers.jobs.claims import Claims
from reconcilers.jobs.draft import status_of
from reconcilers.jobs.metrics import JobMetrics
from reconcilers.jobs.protocol import record


class JobFramework:
    """Connects kinds of job to one queue, and starts that once it has all their claims."""

    def __init__(self, manager: Manager, queue: Queue | Fleet, metrics: JobMetrics) -> None:
        self.manager = manager
        self.queue = queue
        self.metrics = metrics
        self._claims: list[Claims[Any]] = []
        self._restored = asyncio.Event()
        manager.add(self._start)

    def add(
        self, adapter: Adapter[R, D], *, name: str, watches: Sequence[Watch], workers: int = 1
    ) -> Claims[R]:
        """Give the adapter a controller. `watches` route the events of its jobs' objects."""
        self._claims.append(claims := Claims(self.queue, adapter))
        serves = adapter.serves
        adapter.controller = Controller(
            adapter.kind,
            partial(self._reconcile, adapter, claims),
            name=name,
            when=[lambda event: any(map(serves, event.states))] if serves else [],
            watches=watches,
            workers=workers,
        )
        self.manager.watch(adapter.kind).subscribe(claims.on_event)
        self.manager.add(adapter.controller)
        return claims

    async def _start(self) -> None:
        """The first cycle must see every claim, or a restart would reorder the queue."""
        try:
            for claims in self._claims:
                await claims.restore(self.manager.client)
            self.queue.start()
        finally:
            self._restored.set()  # also at a shutdown, which waits for the reconciles

    async def _reconcile(
        self, adapter: Adapter[R, D], claims: Claims[R], job: R, ctx: Context
    ) -> Result | None:
        await self._restored.wait()
        draft = adapter.draft(job, ctx)
        try:
            if (state := adapter.state(job)) is None or state.is_checked:
                with suppress(BadSpec):  # it is raised again below, where the job can be failed
                    await claims.update(job)
            wake = await self._advance(adapter, claims, draft)
            self._note_start(adapter, draft)
            await draft.save()
            await claims.update(draft.obj)
        finally:
            if not claims.exists(job):
                adapter.forget(job.key)
        return None if wake is None else Result(requeue_after=wake - draft.now)

    async def _advance(self, adapter: Adapter[R, D], claims: Claims[R], draft: D) -> float | None:
        """Take the job as far as it can go now."""
        while True:
            position, state, wake = adapter.position(draft.obj), adapter.state(draft.obj), None
            if state and state.stage is Stage.ADMITTED and not state.has_objects:
                self._take_decision(adapter, draft)
            try:
                if adapter.position(draft.obj) == position:
                    wake = await adapter.advance(draft)
                if adapter.position(draft.obj) == position:
                    await self._ask_for_admission(adapter, claims, draft)
                    self._take_decision(adapter, draft)
            except BadSpec as error:
                adapter.fail(draft, error)
            if adapter.position(draft.obj) == position:
                return wake

    async def _ask_for_admission(self, adapter: Adapter[R, D], claims: Claims[R], draft: D) -> None:
        if (state := adapter.state(draft.obj)) and state.stage is Stage.WAITING:
            await draft.save()  # the queue must not hear of an attempt that is not on record
            await claims.update(draft.obj)
            if not state.is_checked and (decision := self.queue.decision(_id(draft, state.run))):
                await adapter.check(draft, decision)

    def _take_decision(self, adapter: Adapter[R, D], draft: D) -> None:
        """If there is none yet, it is a moment away and will wake the job."""
        state, kind = adapter.state(draft.obj), draft.obj.kind
        decision = self.queue.decision(_id(draft, state.run)) if state else None
        if state and record(decision, state.stage, status_of(draft.obj)):
            match decision:
                case Wait():
                    adapter.on_wait(draft, decision)
                case Admit():
                    adapter.on_admit(draft, decision)
                    draft.once_saved(self.metrics.admitted, kind, draft.now - state.since)
                case Evict():
                    adapter.on_evict(draft, decision)
                    draft.warn(decision.reason, decision.cause)
                    draft.once_saved(self.metrics.requeued, kind, decision.reason)

    def _note_start(self, adapter: Adapter[R, D], draft: D) -> None:
        """It joins a write that the job makes anyway. Until then the queue remembers it."""
        status = status_of(draft.obj)
        if not status.started and (state := adapter.state(draft.obj)):
            has_started = state.has_objects and self.queue.has_started(_id(draft, state.run))
            if has_started and draft.changes():
                status.started = True


def _id(draft: D, run: str) -> Key:
    return Key(draft.obj.metadata.namespace, run)
