"""Assesses a running attempt, and keeps its ended items, pod counts and conditions current."""

from controller.meta import find_condition
from reconcilers.api.appwrapper import AppWrapper, AppWrapperStatus
from reconcilers.api.codes import HEALING, WARMING_UP
from reconcilers.appwrapper.draft import WrapperDraft
from reconcilers.appwrapper.items import was_not_adopted, wrapped_items
from reconcilers.appwrapper.runner import health
from reconcilers.appwrapper.runner.children import Children
from reconcilers.appwrapper.runner.endings import ending_of
from reconcilers.appwrapper.runner.policy import Policy
from reconcilers.jobs.owned import poll_at
from reconcilers.jobs.queueing import fewer_pods
from reconcilers.times import earliest
from reconcilers.workloads import progress_of


class Monitor:
    def __init__(self, children: Children, count_interval: float) -> None:
        self._children = children
        self._count_interval = count_interval
        self._count_due: dict[str, float] = {}
        self._pasts: dict[str, health.AttemptPast] = {}

    async def assess(
        self, draft: WrapperDraft, policy: Policy
    ) -> tuple[health.Health, float | None]:
        """Returns the verdict, and when to look again even if no event comes."""
        wrapper, uid = draft.obj, draft.obj.metadata.uid
        past = self._pasts.setdefault(
            uid, health.AttemptPast(health.shows_all_pods(wrapper), draft.now)
        )
        observed, poll = await self._observe(draft)
        pods = health.pods_of_attempt(wrapper, await self._children.pods(wrapper))
        past.lost_pods = self._children.lost_pods.of(wrapper.metadata.namespace, wrapper.run)
        past.kubelet_errors = self._children.kubelet_errors
        verdict = health.judge(wrapper, observed, pods, past, policy, draft.now)
        if isinstance(verdict, health.Healthy) and wrapper.min_available >= 0:
            past.had_all_pods = True
            if find_condition(draft.status.conditions, HEALING):
                past.healed_at = draft.now
        if isinstance(verdict, health.Broken) and not past.had_all_pods:
            draft.status.started = False
        past.rolled = health.rolled(observed)
        wake = [poll]
        if isinstance(verdict, health.Short):
            wake.append(verdict.until)
            if verdict.healing:
                draft.set_condition(
                    HEALING, True, HEALING, "too few pods are running; it may yet heal"
                )
            if verdict.warming_up:
                draft.set_condition(
                    WARMING_UP, True, WARMING_UP, "pods are pulling images or initializing"
                )
        else:
            draft.remove_conditions(HEALING, WARMING_UP)
        ending = isinstance(verdict, health.Completed | health.Broken)
        counts, remaining = health.count(pods), _remaining(wrapper, observed)
        wake.append(self._report(draft, counts, remaining, at_once=ending))
        return verdict, earliest(*wake)

    def reset(self, draft: WrapperDraft) -> None:
        """The attempt's pods are gone."""
        self.forget(draft)
        _show(draft.status, health.PodCounts())

    def forget(self, draft: WrapperDraft) -> None:
        self._count_due.pop(draft.obj.metadata.uid, None)
        self._pasts.pop(draft.obj.metadata.uid, None)

    async def _observe(self, draft: WrapperDraft) -> tuple[list[health.Observed], float | None]:
        """Record the items that have ended. Also returns when to poll the others, if need be."""
        wrapper, children, observed, objects = draft.obj, self._children, [], []
        endings = wrapper.endings
        for item in wrapped_items(wrapper, skip_unusable=True):
            if was_not_adopted(wrapper, item):
                continue
            obj = None
            if not (ended := endings.get(item.identity)):
                obj = await children.find_ours(wrapper, item)
                objects.append(obj)
                if ended := ending_of(item, obj, children.before_deletion(wrapper, item)):
                    endings[item.identity] = ended
            progress = progress_of(obj) if obj and not ended else None
            observed.append(health.Observed(item, ended, progress))
        draft.status.ended_items = list(endings.values()) or None
        return observed, poll_at(objects, draft.now)

    def _report(
        self,
        draft: WrapperDraft,
        counts: health.PodCounts,
        remaining: list[int] | None,
        *,
        at_once: bool,
    ) -> float | None:
        """New counts join the next write, or get one of their own after a while."""
        counts = counts._replace(terminating=0)
        latest = draft.now + self._count_interval  # also if the clock has been set back
        due = min(self._count_due.pop(draft.obj.metadata.uid, latest), latest)
        if counts == _shown(draft.status) and remaining == draft.status.remaining_pods:
            return None
        if at_once or draft.now >= due or draft.changes():
            _show(draft.status, counts)
            draft.status.remaining_pods = remaining
            if not (at_once or draft.status.started) and _all_started(draft.obj, counts):
                draft.status.started = True
            return None
        self._count_due[draft.obj.metadata.uid] = due
        return due


def _remaining(wrapper: AppWrapper, observed: list[health.Observed]) -> list[int] | None:
    if len(observed) < len(wrapper.items):  # MCAD has left an item out, so the numbers would be off
        return None
    sets = [pod_set for each in observed for pod_set in each.pod_sets()]
    admitted, remaining = [size for size, _ in sets], [progress.remaining for _, progress in sets]
    return fewer_pods(wrapper.status, admitted, remaining)


def _all_started(wrapper: AppWrapper, counts: health.PodCounts) -> bool:
    """The queue sees this too, but a dispatcher that runs apart has no write to save it with."""
    items = wrapped_items(wrapper, skip_unusable=True)
    wanted = sum(each.count for item in items for each in item.readable_pod_sets())
    return counts.running + counts.succeeded >= wanted


def _shown(status: AppWrapperStatus) -> health.PodCounts:
    shown = status.pending, status.running, status.failed, status.succeeded
    return health.PodCounts(*(count or 0 for count in shown))


def _show(status: AppWrapperStatus, counts: health.PodCounts) -> None:
    # Clients of MCAD v1 test whether a count is there at all, so zero is left out.
    status.pending, status.running = counts.pending or None, counts.running or None
    status.failed, status.succeeded = counts.failed or None, counts.succeeded or None
