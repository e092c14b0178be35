"""The dispatcher's steps: hand an admitted AppWrapper to the runner, and take it back."""

from reconcilers.api.appwrapper import Role
from reconcilers.api.codes import PENDING, RequeueReason, WaitReason, WrapperState, WrapperStep
from reconcilers.appwrapper.draft import StepTable, WrapperDraft
from reconcilers.jobs import JobMetrics


def dispatcher_steps(metrics: JobMetrics) -> StepTable:
    async def hand_over(draft: WrapperDraft) -> None:
        draft.move(Role.DISPATCHER, WrapperState.RUNNING, WrapperStep.ACCEPTING)

    async def requeue(draft: WrapperDraft) -> None:
        status = draft.status
        end = next((t for t in status.transitions[::-1] if t.step == WrapperStep.DELETING), None)
        if not (end and end.controller == Role.DISPATCHER):  # an eviction spends no restart
            status.restarts += 1
            draft.once_saved(metrics.requeued, draft.obj.kind, RequeueReason.FAILURE)
        status.requeue_timestamp = draft.ctx.now()
        cause = (end and end.reason) or "the last attempt failed"
        draft.set_condition(PENDING, True, WaitReason.REQUEUED, f"requeued: {cause}")
        draft.move(Role.DISPATCHER, WrapperState.PENDING)

    async def close(draft: WrapperDraft) -> None:
        draft.move(Role.DISPATCHER, WrapperState.FAILED)

    return {
        (WrapperState.RUNNING, WrapperStep.DISPATCHING): hand_over,
        (WrapperState.RUNNING, WrapperStep.DELETED): requeue,
        (WrapperState.FAILED, WrapperStep.DELETED): close,
    }
