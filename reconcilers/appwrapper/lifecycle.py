"""The steps of an AppWrapper's life that one process takes, and the finalizers that it keeps."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from reconcilers.api.appwrapper import DISPATCHER_FINALIZER, LEGACY_FINALIZER, RUNNER_FINALIZER
from reconcilers.appwrapper.draft import StepTable, WrapperDraft
from reconcilers.jobs import Remaining

_BOTH = (DISPATCHER_FINALIZER, RUNNER_FINALIZER)


@dataclass(frozen=True)
class LifeCycle:
    """The defaults are for a process with both roles."""

    steps: StepTable
    clean_up: Callable[[WrapperDraft], Awaitable[Remaining | None]] | None
    """None if another process does it."""
    is_dispatcher: bool = True
    adds: tuple[str, ...] = _BOTH
    clean_up_for: tuple[str, ...] = (RUNNER_FINALIZER, LEGACY_FINALIZER)
    """No finalizer can be added during a deletion, so the legacy one is honoured as it is."""
    removes: tuple[str, ...] = (*_BOTH, LEGACY_FINALIZER)

    async def advance(self, draft: WrapperDraft) -> float | None:
        if draft.obj.metadata.deletion_timestamp:
            return await self._finalize(draft)
        step = self.steps.get(draft.obj.position)
        if self.is_dispatcher or (step and draft.status.state):
            kept = [name for name in draft.obj.metadata.finalizers if name != LEGACY_FINALIZER]
            await draft.set_finalizers(kept + [name for name in self.adds if name not in kept])
        return await step(draft) if step else None

    async def _finalize(self, draft: WrapperDraft) -> float | None:
        present = draft.obj.metadata.finalizers
        if "orphan" in present:  # the garbage collector is about to disown the resources
            return None
        if any(name in present for name in self.clean_up_for):
            if remaining := await self.clean_up(draft) if self.clean_up else Remaining():
                return remaining.wake
            await draft.save()
        await draft.remove_finalizers(*self.removes)
        return None
