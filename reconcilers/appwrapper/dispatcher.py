"""The dispatcher's steps: hand an admitted AppWrapper to the runner, and take it back."""

from reconcilers.api.appwrapper import Role
from reconcilers.api.codes import PENDING, RequeueReason, WaitReason, WrapperState, WrapperStep
from reconcilers.appwrapper.draft import StepTable, WrapperDraft
from reconcilers.jobs import JobMetrics
from reconcilers.jobs.backoff import note_end, pause_in_words
from reconcilers.times import seconds


def dispatcher_steps(metrics: JobMetrics, *, backs_off: bool) -> StepTable:
    async def hand_over(draft: WrapperDraft) -> None:
        draft.move(Role.DISPATCHER, WrapperState.RUNNING, WrapperStep.ACCEPTING)

    async def requeue(draft: WrapperDraft) -> None:
        status = draft.status
        end = next((t for t in status.transitions[::-1] if t.step == WrapperStep.DELETING), None)
        if not (end and end.controller == Role.DISPATCHER):  # an eviction is on record already
            reason = RequeueReason(status.requeue_reason or RequeueReason.FAILURE)
            status.restarts += reason is RequeueReason.FAILURE
            began = seconds(status.dispatch_timestamp) if status.started is not False else 0.0
            if backs_off:
                note_end(status, reason, seconds(end.time) - began if end and began else 0.0)
            draft.once_saved(metrics.requeued, draft.obj.kind, reason)
        status.requeue_timestamp = draft.ctx.now()
        cause = (end and end.reason) or "the last attempt failed"
        pause = pause_in_words(status, draft.obj.requeuing.pause_time_in_seconds)
        draft.set_condition(PENDING, True, WaitReason.REQUEUED, f"requeued: {cause}{pause}")
        draft.move(Role.DISPATCHER, WrapperState.PENDING)

    async def close(draft: WrapperDraft) -> None:
        draft.move(Role.DISPATCHER, WrapperState.FAILED)

    return {
        (WrapperState.RUNNING, WrapperStep.DISPATCHING): hand_over,
        (WrapperState.RUNNING, WrapperStep.DELETED): requeue,
        (WrapperState.FAILED, WrapperStep.DELETED): close,
    }
