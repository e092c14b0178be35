"""Keeps the queue's claims equal to what the cached AppWrappers ask for."""

from functools import partial
from typing import NamedTuple

from pydantic import ValidationError

from controller import Controller, Event, Key
from reconcilers.admission import Decision, Queue, Shape, Stage, Wait
from reconcilers.appwrapper.api import AppWrapper
from reconcilers.appwrapper.claims import Needs, claim_of, needs_of, stage_of
from reconcilers.appwrapper.items import Unusable

# A new explanation can concern thousands of jobs, and must not delay the one that may start.
_EXPLANATION_PRIORITY = -10


class _Fed(NamedTuple):
    id: Key
    stage: Stage
    spec: tuple[str, int]
    """The UID and the generation that `needs` were read from."""
    needs: Needs


class ClaimFeed:
    def __init__(self, queue: Queue, controller: Controller) -> None:
        self._queue = queue
        self._controller = controller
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
        if wrapper and (stage := stage_of(wrapper)):
            spec = wrapper.metadata.uid, wrapper.metadata.generation
            needs = before.needs if before and before.spec == spec else self._needs(wrapper)
            claim = claim_of(wrapper, stage, needs)
            self._fed[event.key] = _Fed(claim.id, stage, spec, needs)
            self._queue.put(claim, partial(self._wake, event.key))
        if before and (event.key not in self._fed or self._fed[event.key].id != before.id):
            self._queue.drop(before.id)

    def _needs(self, wrapper: AppWrapper) -> Needs:
        try:
            return needs_of(wrapper, self._queue.settings)
        except Unusable:  # let it through: the runner fails it, with the cause, and creates nothing
            return Needs(Shape())

    def _wake(self, key: Key, decision: Decision) -> None:
        priority = _EXPLANATION_PRIORITY if isinstance(decision, Wait) else 0
        self._controller.enqueue(key, priority=priority)
