"""The dispatcher's steps: wait in the queue, hand over to the runner, and take the job back."""

from collections.abc import Callable
from functools import partial

from pydantic import ValidationError

from controller import Event, Key
from reconcilers.admission import Admit, Queue, Stage, Wait
from reconcilers.appwrapper.api import AppWrapper, Role, State, Step
from reconcilers.appwrapper.claims import claim_of
from reconcilers.appwrapper.draft import Draft, Steps

_ME = Role.DISPATCHER
PENDING = "Pending"


class Dispatcher:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self.steps: Steps = {
            (State.NEW, Step.IDLE): self._enter,
            (State.PENDING, Step.IDLE): self._wait,
            (State.RUNNING, Step.DISPATCHING): self._hand_over,
            (State.RUNNING, Step.DELETED): self._take_back,
            (State.FAILED, Step.DELETED): self._close,
        }

    async def _enter(self, draft: Draft) -> None:
        # The decision is a moment away and will wake us. Waiting for it saves a write.
        if self._queue.decision(draft.wrapper.next_run) is not None:
            draft.move(_ME, State.PENDING)

    async def _wait(self, draft: Draft) -> None:
        match self._queue.decision(draft.wrapper.next_run):
            case Wait(reason, message):
                draft.explain(PENDING, True, reason, message)
            case Admit():
                draft.explain(PENDING, False, "Dispatched", "admitted")
                draft.status.attempt = (draft.status.attempt or 0) + 1
                draft.status.ended_items = None
                draft.move(_ME, State.RUNNING, Step.DISPATCHING)

    async def _hand_over(self, draft: Draft) -> None:
        draft.move(_ME, State.RUNNING, Step.ACCEPTING)

    async def _take_back(self, draft: Draft) -> None:
        status = draft.status
        ending = next((t for t in reversed(status.transitions) if t.step == Step.DELETING), None)
        status.restarts += 1
        status.requeue_timestamp = draft.ctx.now()
        cause = ending.reason if ending and ending.reason else "the last attempt failed"
        draft.explain(PENDING, True, "Requeued", f"requeued because {cause}")
        draft.move(_ME, State.PENDING)

    async def _close(self, draft: Draft) -> None:
        draft.move(_ME, State.FAILED)


class ClaimFeed:
    """Keeps the queue's claims equal to what the cached AppWrappers ask for."""

    def __init__(self, queue: Queue, wake: Callable[[Key], None]) -> None:
        self._queue = queue
        self._wake = wake
        self._held: dict[Key, tuple[str, Stage]] = {}

    def __call__(self, event: Event) -> None:
        run, stage = self._held.get(event.key, ("", None))
        try:
            claim = claim_of(AppWrapper.model_validate(event.new)) if event.new else None
        except ValidationError:  # its reconcile reports this
            if stage is Stage.ADMITTED:
                return  # it still runs, so it keeps its room
            claim = None  # it could not use an admission, and would keep that room from others
        if run and (claim is None or claim.run != run):
            self._queue.drop(run)
            del self._held[event.key]
        if claim:
            self._held[event.key] = claim.run, claim.stage
            self._queue.put(claim, partial(self._wake, event.key))
