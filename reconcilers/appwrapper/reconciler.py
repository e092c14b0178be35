"""Takes an AppWrapper as far through its life as this process can right now."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from controller import Context, Result
from controller.errors import NotFound
from reconcilers.api.appwrapper import (
    DISPATCHER_FINALIZER,
    LEGACY_FINALIZER,
    RUNNER_FINALIZER,
    AppWrapper,
)
from reconcilers.api.codes import WrapperState, WrapperStep
from reconcilers.appwrapper.dispatcher import Dispatcher
from reconcilers.appwrapper.draft import Draft, Steps
from reconcilers.jobs.owned import Unfinished

_BOTH = (DISPATCHER_FINALIZER, RUNNER_FINALIZER)


@dataclass(frozen=True)
class Reconciler:
    """The defaults are for a process with both roles."""

    steps: Steps
    dispatcher: Dispatcher | None
    clean_up: Callable[[Draft], Awaitable[Unfinished | None]] | None
    """None if another process does it."""
    adds: tuple[str, ...] = _BOTH
    clean_up_for: tuple[str, ...] = (RUNNER_FINALIZER, LEGACY_FINALIZER)
    """No finalizer can be added during a deletion, so the legacy one is honoured as it is."""
    removes: tuple[str, ...] = (*_BOTH, LEGACY_FINALIZER)

    async def __call__(self, wrapper: AppWrapper, ctx: Context) -> Result | None:
        draft = Draft(wrapper, ctx)
        deleting = wrapper.metadata.deletion_timestamp is not None
        wake = await (self._finalize(draft) if deleting else self._advance(draft))
        await draft.save()
        return None if wake is None else Result(requeue_after=wake - draft.now)

    async def _advance(self, draft: Draft) -> float | None:
        while True:
            state, step = position = draft.wrapper.position
            act = self.steps.get(position)
            if self.dispatcher or (act and state != WrapperState.NEW):
                await self._add_finalizers(draft)
            # A job that has just finished should complete, and not be preempted.
            if step != WrapperStep.CREATED and self._evict(draft):
                continue
            wake = await act(draft) if act else None
            if draft.wrapper.position == position and not self._evict(draft):
                return wake

    def _evict(self, draft: Draft) -> bool:
        return self.dispatcher is not None and self.dispatcher.evict(draft)

    async def _add_finalizers(self, draft: Draft) -> None:
        present = [name for name in draft.wrapper.metadata.finalizers if name != LEGACY_FINALIZER]
        await draft.set_finalizers(present + [name for name in self.adds if name not in present])

    async def _finalize(self, draft: Draft) -> float | None:
        present = draft.wrapper.metadata.finalizers
        if "orphan" in present:  # the garbage collector is about to disown the resources
            return None
        if any(name in present for name in self.clean_up_for):
            if self.clean_up is None:
                return None
            if left := await self.clean_up(draft):
                return left.wake
            await draft.save()
        with suppress(NotFound):
            await draft.set_finalizers([name for name in present if name not in self.removes])
        return None
