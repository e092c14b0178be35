"""The runner's steps: create the wrapped resources, judge them, and delete them."""

from controller.errors import Error
from controller.meta import find_condition
from reconcilers.api.appwrapper import Role
from reconcilers.api.codes import (
    FAILED,
    HEALING,
    KEPT,
    RESOURCES_DELETED,
    WARMING_UP,
    RequeueReason,
    WrapperState,
    WrapperStep,
)
from reconcilers.api.job import BadSpec
from reconcilers.appwrapper.draft import LONGEST_REASON, StepTable, WrapperDraft
from reconcilers.appwrapper.mcad.takeover import adopt
from reconcilers.appwrapper.runner import health
from reconcilers.appwrapper.runner.children import Children
from reconcilers.appwrapper.runner.creation import InTheWay, Refused, create_all
from reconcilers.appwrapper.runner.deletion import delete_resources
from reconcilers.appwrapper.runner.monitor import Monitor
from reconcilers.appwrapper.runner.policy import Policy, policy_of
from reconcilers.appwrapper.settings import AppWrapperSettings
from reconcilers.jobs import Remaining
from reconcilers.times import seconds


class Runner:
    def __init__(self, children: Children, settings: AppWrapperSettings) -> None:
        self._children = children
        self._settings = settings
        self._monitor = Monitor(children, settings.pod_count_interval)
        self._warned: dict[str, tuple[str, ...]] = {}
        self.steps: StepTable = {
            (WrapperState.RUNNING, WrapperStep.ACCEPTING): self._accept,
            (WrapperState.RUNNING, WrapperStep.CREATING): self._create,
            (WrapperState.RUNNING, WrapperStep.CREATED): self._judge,
            (WrapperState.RUNNING, WrapperStep.DELETING): self._delete,
            (WrapperState.FAILED, WrapperStep.DELETING): self._keep_then_delete,
            (WrapperState.COMPLETED, WrapperStep.IDLE): self._expire,
        }

    async def clean_up(self, draft: WrapperDraft) -> Remaining | None:
        """For an AppWrapper that is being deleted. None means that nothing of it is left."""
        wrapper = draft.obj
        self._monitor.forget(draft)
        self._warned.pop(wrapper.metadata.uid, None)
        if wrapper.status.dispatch_timestamp is None:
            return None
        return await self._tear_down(draft, seconds(wrapper.metadata.deletion_timestamp))

    async def _accept(self, draft: WrapperDraft) -> None:
        draft.status.attempt = draft.status.attempt or 1  # also if MCAD has dispatched it
        draft.status.dispatch_timestamp, draft.status.adopted = draft.ctx.now(), None
        draft.status.needs_all_pods = self._settings.default_min_available == "all" or None
        draft.move(Role.RUNNER, WrapperState.RUNNING, WrapperStep.CREATING)

    async def _create(self, draft: WrapperDraft) -> None:
        await draft.save()
        await adopt(draft, self._children)
        try:
            await create_all(draft.obj, self._children, draft.ctx.client, draft.now)
        except Refused as error:
            requeue_or_fail(draft, str(error), blameless=RequeueReason.NOT_STARTED)
        except (BadSpec, InTheWay) as error:
            requeue_or_fail(draft, str(error), fatal=isinstance(error, BadSpec))
        except Error as error:
            draft.ctx.events.warning(draft.obj, "CreateDelayed", f"will try again: {error}")
            raise
        else:
            draft.move(Role.RUNNER, WrapperState.RUNNING, WrapperStep.CREATED)

    async def _judge(self, draft: WrapperDraft) -> float | None:
        await adopt(draft, self._children)
        verdict, wake = await self._monitor.assess(draft, self._policy(draft))
        match verdict:
            case health.Completed():
                draft.move(Role.RUNNER, WrapperState.COMPLETED)
            case health.Broken(reason, fatal, is_disrupted):
                blameless = RequeueReason.DISRUPTED if is_disrupted else None
                requeue_or_fail(draft, reason, fatal=fatal, blameless=blameless)
        return wake

    async def _keep_then_delete(self, draft: WrapperDraft) -> float | None:
        keep = 0.0 if draft.obj.asks_to_abort else self._policy(draft).keep_failed
        until = seconds(draft.status.requeue_timestamp) + keep
        until = min(until, seconds(draft.status.deadline) or until)  # other jobs count on that
        if keep and draft.now < until:
            draft.set_condition(
                KEPT, True, KEPT, f"its resources stay for {keep:.10g}s after the failure"
            )
            return until
        draft.remove_conditions(KEPT)
        return await self._delete(draft, keep)

    async def _delete(self, draft: WrapperDraft, delay: float = 0.0) -> float | None:
        draft.remove_conditions(HEALING, WARMING_UP)
        await draft.save()
        since = seconds(draft.status.requeue_timestamp) + delay
        if left := await self._tear_down(draft, since):
            return left.wake
        self._monitor.reset(draft)
        draft.move(Role.RUNNER, draft.obj.position[0], WrapperStep.DELETED)
        return None

    async def _expire(self, draft: WrapperDraft) -> float | None:
        status, ttl = draft.status, policy_of(draft.obj, self._settings).success_ttl
        if ttl is None or find_condition(status.conditions, RESOURCES_DELETED):
            return None
        due = draft.obj.last_transition_at + ttl
        if draft.now < due:
            return due
        await draft.save()
        if left := await self._tear_down(draft, due):
            return left.wake
        draft.set_condition(RESOURCES_DELETED, True, "SuccessTTL", "its time to live has run out")
        return None

    async def _tear_down(self, draft: WrapperDraft, since: float) -> Remaining | None:
        await adopt(draft, self._children)
        report_after = self._settings.report_blocked_deletion_after
        return await delete_resources(draft, self._children, since, report_after)

    def _policy(self, draft: WrapperDraft) -> Policy:
        policy, uid = policy_of(draft.obj, self._settings), draft.obj.metadata.uid
        warned = self._warned.pop(uid, ())
        for problem in policy.problems:
            self._warned[uid] = policy.problems
            if problem not in warned:
                draft.ctx.events.warning(draft.obj, "InvalidAnnotation", problem)
        return policy


def requeue_or_fail(
    draft: WrapperDraft, reason: str, *, fatal: bool = False, blameless: RequeueReason | None = None
) -> None:
    """A requeue for a `blameless` reason spends no restart."""
    wrapper = draft.obj
    if wrapper.min_available < 0:  # asks us to leave the resources as they are
        draft.move(Role.RUNNER, WrapperState.FAILED, wrapper.position[1], reason)
    else:
        limit = policy_of(wrapper, AppWrapperSettings()).retry_limit
        if blameless:
            draft.status.requeue_reason = blameless
        elif limit is not None:
            fatal |= limit <= draft.status.restarts
        draft.status.requeue_timestamp = draft.ctx.now()
        draft.move(
            Role.RUNNER,
            WrapperState.FAILED if fatal else WrapperState.RUNNING,
            WrapperStep.DELETING,
            reason,
        )
    if failed := wrapper.position[0] == WrapperState.FAILED:
        draft.set_condition(FAILED, True, "Failed", reason[:LONGEST_REASON])
    draft.warn("Failed" if failed else "Requeued", reason)
