"""Looks at a running attempt, and keeps its ended items, pod counts and conditions current."""

from reconcilers.api.appwrapper import AppWrapper, AppWrapperStatus
from reconcilers.api.codes import HEALING, WARMING_UP
from reconcilers.appwrapper.draft import Draft
from reconcilers.appwrapper.items import is_unclaimed, wrapped_items
from reconcilers.appwrapper.runner import health
from reconcilers.appwrapper.runner.children import Children
from reconcilers.appwrapper.runner.endings import ending_of
from reconcilers.appwrapper.runner.policy import Policy
from reconcilers.jobs.owned import UNWATCHED_POLL_S, is_watched
from reconcilers.workloads import pod_sets


class Monitor:
    def __init__(self, children: Children, count_interval: float) -> None:
        self._children = children
        self._count_interval = count_interval
        self._count_due: dict[str, float] = {}
        self._was_whole: dict[str, bool] = {}

    async def look(self, draft: Draft, policy: Policy) -> tuple[health.Health, float | None]:
        """Returns the verdict, and when to look again even if no event comes."""
        wrapper, uid = draft.wrapper, draft.wrapper.metadata.uid
        was_whole = self._was_whole.setdefault(uid, health.shows_whole(wrapper))
        observed, watched = await self._observe(draft)
        pods = health.pods_of_attempt(wrapper, await self._children.pods(wrapper))
        verdict = health.judge(wrapper, observed, pods, was_whole, policy, draft.now)
        if isinstance(verdict, health.Healthy) and wrapper.min_available >= 0:
            self._was_whole[uid] = True
        wake = [None if watched else draft.now + UNWATCHED_POLL_S]
        if isinstance(verdict, health.Short):
            wake.append(verdict.until)
            if verdict.healing:
                draft.explain(HEALING, True, HEALING, "too few pods are running; it may yet heal")
            if verdict.warming_up:
                draft.explain(
                    WARMING_UP, True, WARMING_UP, "pods are pulling images or initializing"
                )
        else:
            draft.retract(HEALING, WARMING_UP)
        ending = isinstance(verdict, health.Completed | health.Broken)
        wake.append(self._report(draft, health.count(pods), at_once=ending))
        return verdict, min(filter(None, wake), default=None)

    def reset(self, draft: Draft) -> None:
        """The attempt's pods are gone."""
        self.forget(draft)
        _show(draft.status, health.Counts())

    def forget(self, draft: Draft) -> None:
        self._count_due.pop(draft.wrapper.metadata.uid, None)
        self._was_whole.pop(draft.wrapper.metadata.uid, None)

    async def _observe(self, draft: Draft) -> tuple[list[health.Observed], bool]:
        """Record the items that have ended. Also returns whether events will tell of the others."""
        wrapper, children, observed, watched = draft.wrapper, self._children, [], True
        endings = wrapper.endings
        for item in wrapped_items(wrapper, skip_unusable=True):
            if is_unclaimed(wrapper, item):
                continue
            if not (ended := endings.get(item.identity)):
                obj = await children.find_ours(wrapper, item)
                watched &= obj is None or is_watched(obj)
                if ended := ending_of(item, obj, children.before_deletion(wrapper, item)):
                    endings[item.identity] = ended
            observed.append(health.Observed(item, ended))
        draft.status.ended_items = list(endings.values()) or None
        return observed, watched

    def _report(self, draft: Draft, counts: health.Counts, *, at_once: bool) -> float | None:
        """New counts join the next write, or get one of their own after a while."""
        counts = counts._replace(terminating=0)
        latest = draft.now + self._count_interval  # also if the clock has been set back
        due = min(self._count_due.pop(draft.wrapper.metadata.uid, latest), latest)
        if counts == _shown(draft.status):
            return None
        if at_once or draft.now >= due or draft.changes():
            _show(draft.status, counts)
            if not (at_once or draft.status.started) and _all_started(draft.wrapper, counts):
                draft.status.started = True
            return None
        self._count_due[draft.wrapper.metadata.uid] = due
        return due


def _all_started(wrapper: AppWrapper, counts: health.Counts) -> bool:
    items = wrapped_items(wrapper, skip_unusable=True)
    try:
        wanted = sum(each.count for item in items for each in pod_sets(item.template))
    except ValueError:  # edited since the dispatch
        return False
    return counts.running + counts.succeeded >= wanted


def _shown(status: AppWrapperStatus) -> health.Counts:
    shown = status.pending, status.running, status.failed, status.succeeded
    return health.Counts(*(count or 0 for count in shown))


def _show(status: AppWrapperStatus, counts: health.Counts) -> None:
    # Clients of MCAD v1 test whether a count is there at all, so zero is left out.
    status.pending, status.running = counts.pending or None, counts.running or None
    status.failed, status.succeeded = counts.failed or None, counts.succeeded or None
