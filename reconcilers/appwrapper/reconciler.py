"""Takes an AppWrapper as far through its life as it can go right now."""

from contextlib import suppress

from controller import Context, Result
from controller.errors import NotFound
from reconcilers.appwrapper.api import (
    DISPATCHER_FINALIZER,
    LEGACY_FINALIZER,
    RUNNER_FINALIZER,
    AppWrapper,
    Step,
)
from reconcilers.appwrapper.dispatcher import Dispatcher
from reconcilers.appwrapper.draft import Draft
from reconcilers.appwrapper.runner import Runner

_FINALIZERS = (DISPATCHER_FINALIZER, RUNNER_FINALIZER)


class Reconciler:
    def __init__(self, dispatcher: Dispatcher, runner: Runner) -> None:
        self._dispatcher = dispatcher
        self._runner = runner
        self._steps = dispatcher.steps | runner.steps

    async def __call__(self, wrapper: AppWrapper, ctx: Context) -> Result | None:
        draft = Draft(wrapper, ctx)
        deleting = wrapper.metadata.deletion_timestamp is not None
        wake = await (self._finalize(draft) if deleting else self._advance(draft))
        await draft.save()
        return None if wake is None else Result(requeue_after=wake - draft.now)

    async def _advance(self, draft: Draft) -> float | None:
        present = [name for name in draft.wrapper.metadata.finalizers if name != LEGACY_FINALIZER]
        await draft.set_finalizers(present + [name for name in _FINALIZERS if name not in present])
        while step := self._steps.get(position := draft.wrapper.position):
            # A job that has just finished should complete, and not be preempted.
            if position[1] != Step.CREATED and self._dispatcher.evict(draft):
                continue
            wake = await step(draft)
            if draft.wrapper.position == position and not self._dispatcher.evict(draft):
                return wake
        return None

    async def _finalize(self, draft: Draft) -> float | None:
        present = draft.wrapper.metadata.finalizers
        if "orphan" in present:  # the garbage collector is about to disown the resources
            return None
        # No finalizer can be added now, so the legacy one is honoured as it is.
        if RUNNER_FINALIZER in present or LEGACY_FINALIZER in present:
            if left := await self._runner.clean_up(draft):
                return left.wake
            await draft.save()
        with suppress(NotFound):
            await draft.set_finalizers(
                [name for name in present if name not in (*_FINALIZERS, LEGACY_FINALIZER)]
            )
        return None
