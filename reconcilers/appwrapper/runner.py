"""The runner's steps: create the wrapped resources, judge them, and delete them."""

from controller.errors import Error
from mappers.labels import RUN, labels_of
from reconcilers.appwrapper import health
from reconcilers.appwrapper.api import AppWrapperStatus, Role, State, Step, seconds
from reconcilers.appwrapper.children import Children
from reconcilers.appwrapper.creation import Refused, create_all
from reconcilers.appwrapper.draft import Draft, Steps
from reconcilers.appwrapper.endings import ending_of
from reconcilers.appwrapper.items import Unusable, wrapped_items
from reconcilers.appwrapper.settings import AppWrapperSettings
from reconcilers.appwrapper.teardown import UNWATCHED_POLL_S, Teardown, Unfinished
from reconcilers.pods import is_terminating

_ME = Role.RUNNER


class Runner:
    def __init__(self, children: Children, settings: AppWrapperSettings) -> None:
        self._children = children
        self._settings = settings
        self._teardown = Teardown(children, settings.report_blocked_deletion_after)
        self._counts_due: dict[str, float] = {}
        self.steps: Steps = {
            (State.RUNNING, Step.ACCEPTING): self._accept,
            (State.RUNNING, Step.CREATING): self._create,
            (State.RUNNING, Step.CREATED): self._monitor,
            (State.RUNNING, Step.DELETING): self._delete,
            (State.FAILED, Step.DELETING): self._delete,
        }

    async def clean_up(self, draft: Draft) -> Unfinished | None:
        """For an AppWrapper that is being deleted. None means that nothing of it is left."""
        wrapper = draft.wrapper
        self._counts_due.pop(wrapper.metadata.uid, None)
        if wrapper.status.dispatch_timestamp is None:
            return None
        return await self._teardown.advance(draft, seconds(wrapper.metadata.deletion_timestamp))

    async def _accept(self, draft: Draft) -> None:
        draft.status.dispatch_timestamp = draft.ctx.now()
        draft.move(_ME, State.RUNNING, Step.CREATING)

    async def _create(self, draft: Draft) -> None:
        await draft.save()
        try:
            await create_all(draft.wrapper, self._children, draft.ctx.client)
        except (Unusable, Refused) as error:
            self._requeue_or_fail(draft, str(error), fatal=isinstance(error, Unusable))
        except Error as error:
            draft.ctx.events.warning(draft.wrapper, "CreateDelayed", f"will try again: {error}")
            raise
        else:
            draft.move(_ME, State.RUNNING, Step.CREATED)

    async def _monitor(self, draft: Draft) -> float | None:
        wrapper = draft.wrapper
        observed, watched = await self._observe(draft)
        counts = health.count(health.pods_of_attempt(wrapper, await self._children.pods(wrapper)))
        wake = []
        match health.judge(wrapper, observed, counts, draft.now):
            case health.Completed():
                draft.move(_ME, State.COMPLETED)
            case health.Broken(reason):
                self._requeue_or_fail(draft, reason)
            case health.Healthy(until):
                wake.append(until)
                if not watched:
                    wake.append(draft.now + UNWATCHED_POLL_S)
        wake.append(self._report_counts(draft, counts))
        return min(filter(None, wake), default=None)

    async def _observe(self, draft: Draft) -> tuple[list[health.Observed], bool]:
        """Record the items that have ended. Also returns whether events will tell of the others."""
        wrapper, children, observed, watched = draft.wrapper, self._children, [], True
        endings = wrapper.endings
        for item in wrapped_items(wrapper, skip_unusable=True):
            if ended := endings.get(item.identity):
                obj = await children.find(wrapper, item)
            else:
                obj = await children.find_ours(wrapper, item)
                watched &= obj is None or RUN in labels_of(obj)
                if ended := ending_of(item, obj, children.before_deletion(wrapper, item)):
                    endings[item.identity] = ended
            observed.append(health.Observed(item, ended, obj is None or is_terminating(obj)))
        draft.status.ended_items = list(endings.values()) or None
        return observed, watched

    def _report_counts(self, draft: Draft, counts: health.Counts) -> float | None:
        """New counts join the next write, or get one of their own after a while."""
        status, uid = draft.status, draft.wrapper.metadata.uid
        shown = status.pending, status.running, status.failed, status.succeeded
        if tuple(n or 0 for n in shown) != counts[:4] and not draft.changes():
            due = self._counts_due.setdefault(uid, draft.now + self._settings.pod_count_interval)
            if draft.now < due:
                return due
        self._counts_due.pop(uid, None)
        _show(status, counts)
        return None

    def _requeue_or_fail(self, draft: Draft, reason: str, *, fatal: bool = False) -> None:
        wrapper = draft.wrapper
        if wrapper.min_available < 0:  # asks us to leave the resources as they are
            draft.move(_ME, State.FAILED, wrapper.position[1], reason)
            return
        exhausted = 0 < wrapper.requeuing.max_num_requeuings <= draft.status.restarts
        draft.status.requeue_timestamp = draft.ctx.now()
        draft.move(
            _ME, State.FAILED if fatal or exhausted else State.RUNNING, Step.DELETING, reason
        )

    async def _delete(self, draft: Draft) -> float | None:
        await draft.save()
        if left := await self._teardown.advance(draft, seconds(draft.status.requeue_timestamp)):
            return left.wake
        _show(draft.status, health.Counts())
        draft.move(_ME, draft.wrapper.position[0], Step.DELETED)
        return None


def _show(status: AppWrapperStatus, counts: health.Counts) -> None:
    # Clients of MCAD v1 test whether a count is there at all, so zero is left out.
    status.pending, status.running = counts.pending or None, counts.running or None
    status.failed, status.succeeded = counts.failed or None, counts.succeeded or None
