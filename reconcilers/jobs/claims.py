"""Keeps the queue's claims equal to what the stored jobs of one adapter ask for."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic

import structlog
from pydantic import ValidationError

from controller import Client, Event, Key
from controller.errors import DecodeError
from reconcilers.admission import AnyQueue, Claim, Shape, Stage
from reconcilers.api.job import BadSpec
from reconcilers.jobs.adapter import Adapter, JobState, R
from reconcilers.jobs.draft import status_of
from reconcilers.jobs.injection import Injected, Injections, with_injected
from reconcilers.jobs.queueing import claim_of


@dataclass(slots=True)
class _Filed:
    uid: str
    claims: tuple[Claim, ...] = ()
    version: str = ""
    """This and `generation` are those of the job from which the claims were made."""
    generation: int = 0
    injected: Injected = ()


class Claims(Generic[R]):
    def __init__(self, queue: AnyQueue, adapter: Adapter[R, Any]) -> None:
        self._queue = queue
        self._adapter = adapter
        self._jobs: dict[Key, _Filed] = {}

    def on_event(self, event: Event) -> None:
        """No reconcile runs for a job that is gone or invalid, so its claims are dropped here."""
        key, job, serves = event.key, event.new, self._adapter.serves
        filed, uid = self._jobs.get(key), job and job["metadata"]["uid"]
        if filed and (filed.uid != uid or self._has_become_invalid(filed, event)):
            self._replace(key, self._jobs.pop(key), ())
            self._adapter.forget(key)
        if job and uid and not (filed and filed.uid == uid) and (serves is None or serves(job)):
            self._jobs[key] = _Filed(uid)

    def exists(self, job: R) -> bool:
        return job.key in self._jobs and self._jobs[job.key].uid == job.metadata.uid

    def admitted_shape(self, key: Key) -> Shape | None:
        claims = self._jobs[key].claims if key in self._jobs else ()
        return claims[-1].shape if claims and claims[-1].stage is not Stage.WAITING else None

    async def restore(self, client: Client) -> None:
        for key in list(self._jobs):
            try:
                if job := await client.find(self._adapter.kind, key.name, namespace=key.namespace):
                    await self._adapter.restore(job)
                    await self.update(job)
            except (BadSpec, DecodeError):  # its reconcile reports these
                pass
            except Exception as error:
                structlog.get_logger().warning("no claim yet", job=str(key), error=repr(error))
            await asyncio.sleep(0)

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
            if state:
                shape, topology = await self._shape(job, state, filed), self._adapter.topology(job)
                claim = claim_of(job, state, status_of(job), shape, topology)
                claims = self._adapter.claims(job, claim)
        finally:
            if self._jobs.get(job.key) is filed:  # it may have been deleted meanwhile
                filed.version, filed.generation = metadata.resource_version, metadata.generation
                self._replace(job.key, filed, tuple(claims))

    async def count_injected(self, job: R, injections: Injections, cluster: str) -> None:
        """If webhooks would add containers to its pods, file its claim anew with those."""
        filed = self._jobs.get(job.key)
        if filed and filed.claims and not filed.injected:
            shape, pod_sets = filed.claims[-1].shape, partial(self._adapter.pod_sets, job)
            injected = await injections.find(cluster, job.metadata.namespace, shape, pod_sets)
            if injected and self._jobs.get(job.key) is filed:  # it may have been deleted meanwhile
                *others, claim = filed.claims
                larger = replace(claim, shape=with_injected(shape, injected))
                filed.injected = injected
                self._replace(job.key, filed, (*others, larger))

    async def _shape(self, job: R, state: JobState, filed: _Filed) -> Shape:
        known = next((each.shape for each in filed.claims[-1:] if each.id.name == state.run), None)
        if state.stage is Stage.WAITING:
            if not known or filed.generation != job.metadata.generation:
                filed.injected = ()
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
        if self._adapter.is_elastic or any(c.stage is Stage.WAITING for c in filed.claims):
            try:
                self._adapter.kind.model_validate(event.new)
            except ValidationError:
                return True
        return False
