"""The annotations by which its owner suspends an AppWrapper, or stops it for good."""

from controller.meta import find_condition
from mappers.labels import ABORT, SUSPENDED
from reconcilers.api.appwrapper import Role
from reconcilers.api.codes import (
    MOVE_RESUMED,
    MOVE_SUSPENDED,
    PENDING,
    RequeueReason,
    TaskPhase,
    WaitReason,
    WrapperState,
    WrapperStep,
)
from reconcilers.appwrapper.draft import WrapperDraft
from reconcilers.jobs.backoff import note_end

_HOW_TO_RESUME = f"remove the annotation {SUSPENDED}, as `moorage resume` does, to queue it again"


def follow_owner(draft: WrapperDraft) -> None:
    """An attempt that is being deleted already is left to get back to the queue first."""
    wrapper, (state, step) = draft.obj, draft.obj.position
    waits = state in (WrapperState.NEW, WrapperState.PENDING)
    runs = state == WrapperState.RUNNING and step not in (WrapperStep.DELETING, WrapperStep.DELETED)
    if wrapper.asks_to_abort and (waits or runs):
        draft.fail_as_dispatcher(TaskPhase.ABORTED, f"the annotation {ABORT} was set")
    elif wrapper.asks_to_suspend and runs:
        draft.status.requeue_timestamp = draft.ctx.now()
        draft.move(Role.DISPATCHER, state, WrapperStep.DELETING, MOVE_SUSPENDED)
        note_end(draft.status, RequeueReason.SUSPENDED, 0.0)
    elif wrapper.asks_to_suspend and waits:
        if state == WrapperState.NEW:
            draft.move(Role.DISPATCHER, WrapperState.PENDING)
        draft.set_condition(PENDING, True, WaitReason.SUSPENDED, _HOW_TO_RESUME)
        note_end(draft.status, RequeueReason.SUSPENDED, 0.0)
    elif waits and _shows_suspension(draft):
        draft.status.requeue_timestamp = draft.ctx.now()
        draft.move(Role.DISPATCHER, WrapperState.PENDING, reason=MOVE_RESUMED)
        draft.set_condition(PENDING, True, WaitReason.REQUEUED, "resumed")


def _shows_suspension(draft: WrapperDraft) -> bool:
    pending = find_condition(draft.status.conditions, PENDING)
    return pending is not None and pending.reason == WaitReason.SUSPENDED
