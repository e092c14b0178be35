"""Keeps the queue's claims equal to what the stored jobs of one adapter ask for."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic

import structlog
from pydantic import ValidationError

from controller import Client, Event, Key
from controller.errors import DecodeError
from reconcilers.admission import SLICE_S, AnyQueue, Claim, Shape, Stage
from reconcilers.api.codes import FOR_OBSTACLE
from reconcilers.api.job import BadSpec
from reconcilers.jobs.adapter import Adapter, JobState, R
from reconcilers.jobs.checks import Injected, with_injected
from reconcilers.jobs.draft import status_of
from reconcilers.jobs.queueing import claim_of


@dataclass(slots=True)
class _Filed:
    uid: str
    claims: tuple[Claim, ...] = ()
    version: str = ""
    """This and `generation` are those of the job from which the claims were made."""
    generation: int = 0
    injected: Injected = ()
    refused_by: frozenset[str] = frozenset()
    checked_until: float = 0.0


class Claims(Generic[R]):
    def __init__(self, queue: AnyQueue, adapter: Adapter[R, Any]) -> None:
        self._queue = queue
        self._adapter = adapter
        self._jobs: dict[Key, _Filed] = {}

    def on_event(self, event: Event) -> None:
        """No reconcile runs for a job that is gone or invalid, so its claims are dropped here."""
        key, job, serves = event.key, event.new, self._adapter.serves
        filed = self._jobs.get(key)
        uid = job["metadata"]["uid"] if job and (serves is None or serves(job)) else None
        if filed and (filed.uid != uid or self._has_become_invalid(filed, event)):
            self._replace(key, self._jobs.pop(key), ())
            self._adapter.forget(key)
        if uid and not (filed and filed.uid == uid):
            self._jobs[key] = _Filed(uid)

    def exists(self, job: R) -> bool:
        return job.key in self._jobs and self._jobs[job.key].uid == job.metadata.uid

    def admitted_shape(self, key: Key) -> Shape | None:
        claims = self._jobs[key].claims if key in self._jobs else ()
        return claims[-1].shape if claims and claims[-1].stage is not Stage.WAITING else None

    async def restore(self, client: Client) -> None:
        pause_at = time.perf_counter() + SLICE_S
        for key in list(self._jobs):
            try:
                if job := await self._find(client, key):
                    await self._adapter.restore(job)
                    await self.update(job)
            except (BadSpec, DecodeError):  # its reconcile reports these
                pass
            except Exception as error:
                structlog.get_logger().warning("no claim yet", job=str(key), error=repr(error))
            if time.perf_counter() >= pause_at:
                await asyncio.sleep(0)
                pause_at = time.perf_counter() + SLICE_S

    async def update(self, job: R) -> None:
        """The job must be as it is stored. Raises `BadSpec` if it waits and has no shape."""
        filed, state, metadata = self._jobs.get(job.key), self._adapter.state(job), job.metadata
        if filed is None or filed.uid != metadata.uid:
            return
        is_filed = filed.claims and filed.version == metadata.resource_version
        if is_filed and state and state.has_fixed_shape:
            return
        claims: list[Claim] = []
        try:
            if state and state.reason not in FOR_OBSTACLE:
                shape, topology = await self._shape(job, state, filed), self._adapter.topology(job)
                if state.stage is Stage.WAITING:
                    state = state._replace(time_limit=self._adapter.time_limit(job))
                elif self._adapter.may_extend:
                    with suppress(BadSpec):  # It keeps the limit that it was admitted with.
                        state = state._replace(time_limit=self._adapter.time_limit(job))
                claim = claim_of(job, state, status_of(job), shape, topology)
                if state.stage is Stage.WAITING:
                    claim = replace(
                        claim, checked_until=filed.checked_until, refused_by=filed.refused_by
                    )
                claims = self._adapter.claims(job, claim)
        finally:
            if self._jobs.get(job.key) is filed:  # it may have been deleted meanwhile
                filed.version, filed.generation = metadata.resource_version, metadata.generation
                self._replace(job.key, filed, tuple(claims))

    def cluster_of(self, job: R) -> str:
        claims = self._jobs[job.key].claims if self.exists(job) else ()
        return claims[-1].cluster if claims else ""

    def refused_by(self, job: R) -> frozenset[str]:
        return self._jobs[job.key].refused_by if self.exists(job) else frozenset()

    def follow_check(
        self, job: R, injected: Injected, refused_by: frozenset[str], checked_until: float
    ) -> None:
        """File a waiting job's claim anew if its check has found more than the claim says."""
        if not self.exists(job):  # it was deleted meanwhile
            return
        filed = self._jobs[job.key]
        filed.refused_by, filed.checked_until = refused_by, max(checked_until, filed.checked_until)
        if filed.claims:
            *others, claim = filed.claims
            if injected and not filed.injected:
                filed.injected = injected
                claim = replace(claim, shape=with_injected(claim.shape, injected))
            until = max(claim.checked_until, checked_until)
            claim = replace(claim, refused_by=refused_by, checked_until=until)
            self._replace(job.key, filed, (*others, claim))

    async def _find(self, client: Client, key: Key) -> R | None:
        kind, source = self._adapter.kind, self._adapter.source
        if source is None:
            return await client.find(kind, key)
        found = await client.find(source, key)
        return None if found is None else kind.model_validate(found, by_name=False)

    async def _shape(self, job: R, state: JobState, filed: _Filed) -> Shape:
        known = next((each.shape for each in filed.claims[-1:] if each.id.name == state.run), None)
        if state.stage is Stage.WAITING:
            # An attempt may follow another under the same run, and have less left to do.
            is_requeued = known and filed.claims[-1].stage is not Stage.WAITING
            if not known or is_requeued or filed.generation != job.metadata.generation:
                filed.injected, filed.checked_until = (), 0.0
            elif state.has_fixed_shape:
                return known
            return with_injected(await self._adapter.shape(job), filed.injected)
        # An attempt keeps the shape that it was admitted with. If that is lost, its pods count.
        with suppress(BadSpec):
            return known or await self._adapter.shape(job)
        return Shape()

    def _replace(self, key: Key, filed: _Filed, claims: tuple[Claim, ...]) -> None:
        for claim in claims:
            self._queue.put(claim, partial(self._adapter.wake, key))
        for id in {each.id for each in filed.claims} - {each.id for each in claims}:
            self._queue.drop(id)
        filed.claims = claims

    def _has_become_invalid(self, filed: _Filed, event: Event) -> bool:
        """Such a job could not use an admission, and would keep that capacity from others."""
        if event.new and event.new["metadata"]["resourceVersion"] == filed.version:
            return False
        if self._adapter.is_elastic or any(c.stage is Stage.WAITING for c in filed.claims):
            try:
                self._adapter.kind.model_validate(event.new)
            except ValidationError:
                return True
        return False
