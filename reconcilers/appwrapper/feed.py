"""Keeps the queue's claims equal to what the cached AppWrappers ask for."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pydantic import ValidationError

from controller import Controller, Event, Key, Kind
from reconcilers.admission import Claim, Decision, Fleet, Queue, Shape, Stage, Wait
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.api.job import BadSpec
from reconcilers.appwrapper.claims import Needs, claim_of, digest, leftovers_of, needs_of, stage_of


class _Fed(NamedTuple):
    ids: tuple[Key, ...]
    stage: Stage
    spec: tuple[str, int, bool]
    """The UID and the generation that `needs` were read from, and whether it was waiting."""
    needs: Needs


class ClaimFeed:
    def __init__(
        self, queue: Queue | Fleet, controller: Controller, may_create: Callable[[Kind], bool]
    ) -> None:
        self._queue = queue
        self._controller = controller
        self._may_create = may_create
        self._fed: dict[Key, _Fed] = {}

    def __call__(self, event: Event) -> None:
        before = self._fed.get(event.key)
        try:
            wrapper = AppWrapper.model_validate(event.new) if event.new else None
        except ValidationError:  # its reconcile reports this
            if before and before.stage is not Stage.WAITING:
                return  # it still runs, so it keeps its room
            wrapper = None  # it could not use an admission, and would keep that room from others
        self._fed.pop(event.key, None)
        claims: list[Claim] = []
        if wrapper and (stage := stage_of(wrapper)):
            spec = wrapper.metadata.uid, wrapper.metadata.generation, stage is Stage.WAITING
            needs = (
                before.needs
                if before and before.spec == spec
                else self._needs(wrapper, stage, before)
            )
            claim = claim_of(wrapper, stage, needs)
            if stage is Stage.WAITING:
                claims += filter(None, [leftovers_of(wrapper, claim)])
                # No one should lose their work for a job that would fail as soon as it started.
                if not all(map(self._may_create, needs.kinds)):
                    claim = replace(claim, may_preempt=False)
            claims.append(claim)
            self._fed[event.key] = _Fed(tuple(each.id for each in claims), stage, spec, needs)
        for claim in claims:
            self._queue.put(claim, partial(self._wake, event.key))
        for id in before.ids if before else ():
            if all(id != claim.id for claim in claims):
                self._queue.drop(id)

    def held(self, key: Key) -> Shape | None:
        """The room of an AppWrapper that is dispatched."""
        fed = self._fed.get(key)
        return fed.needs.shape if fed and fed.stage is not Stage.WAITING else None

    def _needs(self, wrapper: AppWrapper, stage: Stage, before: _Fed | None) -> Needs:
        if stage is not Stage.WAITING and wrapper.status.resources_digest not in (
            None,
            digest(wrapper),
        ):
            # An edit takes no room that was not admitted. After a restart only its pods count.
            return before.needs if before and before.stage is not Stage.WAITING else Needs(Shape())
        try:
            return needs_of(wrapper, self._queue.settings)
        except BadSpec:  # let it through: the runner fails it, with the cause, and creates nothing
            return Needs(Shape())

    def _wake(self, key: Key, decision: Decision) -> None:
        self._controller.enqueue(key, priority=-10 if isinstance(decision, Wait) else 0)
