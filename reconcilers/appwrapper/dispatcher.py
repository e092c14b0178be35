"""The dispatcher's steps: wait in the queue, hand over to the runner, and take the job back."""

from datetime import UTC, datetime

from controller.meta import find_condition
from reconcilers.admission import Admit, Evict, Fleet, Queue, Wait
from reconcilers.api.appwrapper import Role
from reconcilers.api.codes import PENDING, WrapperState, WrapperStep
from reconcilers.appwrapper.claims import claim_id, digest
from reconcilers.appwrapper.draft import Draft, Steps
from reconcilers.jobs.metrics import Job, JobMetrics, Requeue
from reconcilers.times import seconds

_ME = Role.DISPATCHER
_STRANDED = "stranded: "


class Dispatcher:
    def __init__(self, queue: Queue | Fleet, metrics: JobMetrics) -> None:
        self._queue = queue
        self._metrics = metrics
        self.steps: Steps = {
            (WrapperState.NEW, WrapperStep.IDLE): self._enter,
            (WrapperState.PENDING, WrapperStep.IDLE): self._wait,
            (WrapperState.RUNNING, WrapperStep.DISPATCHING): self._hand_over,
            (WrapperState.RUNNING, WrapperStep.DELETED): self._take_back,
            (WrapperState.FAILED, WrapperStep.DELETED): self._close,
        }

    def evict(self, draft: Draft) -> bool:
        """Begin to requeue a running AppWrapper if the queue says that it must leave."""
        state, step = draft.wrapper.position
        if state != WrapperState.RUNNING or step in (WrapperStep.DELETING, WrapperStep.DELETED):
            return False
        decision = self._queue.decision(claim_id(draft.wrapper))
        if not isinstance(decision, Evict):
            return False
        if decision.reason == "Stranded":
            draft.status.strandings = (draft.status.strandings or 0) + 1
        reason = _STRANDED + decision.cause if decision.reason == "Stranded" else decision.cause
        draft.status.requeue_timestamp = draft.ctx.now()
        draft.move(_ME, WrapperState.RUNNING, WrapperStep.DELETING, reason)
        draft.warn(decision.reason, decision.cause)
        draft.once_saved(self._metrics.requeued, Job.APPWRAPPER, Requeue(decision.reason))
        return True

    async def _enter(self, draft: Draft) -> None:
        # The decision is a moment away and will wake us. Waiting for it saves a write.
        if self._queue.decision(claim_id(draft.wrapper)) is not None:
            draft.move(_ME, WrapperState.PENDING)

    async def _wait(self, draft: Draft) -> None:
        status = draft.status
        match self._queue.decision(claim_id(draft.wrapper)):
            case Wait() as wait:
                told = find_condition(status.conditions, PENDING)
                if not (told and wait.message_replacing(told.message) == told.message):
                    draft.explain(PENDING, True, wait.reason, wait.message)
                if wait.holding_since:
                    status.hold_timestamp = datetime.fromtimestamp(wait.holding_since, UTC)
            case Admit(hosts, cluster):
                draft.once_saved(self._metrics.admitted, Job.APPWRAPPER, _waited(draft))
                draft.explain(PENDING, False, "Dispatched", "admitted")
                status.attempt = (status.attempt or 0) + 1
                status.ended_items = status.hold_timestamp = status.started = None
                status.cluster, status.adopted = cluster or None, None
                status.resources_digest = digest(draft.wrapper)
                status.preferred_nodes = (
                    [list(each) for each in hosts] if status.strandings else None
                )
                draft.move(_ME, WrapperState.RUNNING, WrapperStep.DISPATCHING)

    async def _hand_over(self, draft: Draft) -> None:
        draft.move(_ME, WrapperState.RUNNING, WrapperStep.ACCEPTING)

    async def _take_back(self, draft: Draft) -> None:
        status = draft.status
        ending = next(
            (t for t in reversed(status.transitions) if t.step == WrapperStep.DELETING), None
        )
        cause = ending.reason if ending and ending.reason else "the last attempt failed"
        evicted = ending is not None and ending.controller == _ME
        if not evicted:
            status.restarts += 1
            draft.once_saved(self._metrics.requeued, Job.APPWRAPPER, Requeue.FAILURE)
        # Being stranded once is bad luck. After that, the pause keeps it from churning.
        unlucky = evicted and cause.startswith(_STRANDED) and status.strandings == 1
        status.requeue_timestamp = None if unlucky else draft.ctx.now()
        draft.explain(PENDING, True, "Requeued", f"requeued: {cause}")
        draft.move(_ME, WrapperState.PENDING)

    async def _close(self, draft: Draft) -> None:
        draft.move(_ME, WrapperState.FAILED)


def _waited(draft: Draft) -> float:
    status = draft.status
    if (status.attempt or status.restarts) and status.transitions:
        return draft.now - seconds(status.transitions[-1].time)
    return draft.now - seconds(draft.wrapper.metadata.creation_timestamp)
