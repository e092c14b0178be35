"""What becomes of the pod of a member whose result is saved: it is kept for its log, or deleted."""

from collections import deque
from functools import partial

from controller import Client, Json
from controller.errors import Error
from reconcilers.jobs.batches import drain_batch
from reconcilers.jobs.elastic import ElasticPodSet
from reconcilers.jobs.logs import SaveLogs
from reconcilers.jobs.owned import uid_of
from reconcilers.jobs.teardown import DeletionQueue, PodDeletions
from reconcilers.task.array import finalizer
from reconcilers.task.settings import TaskSettings
from reconcilers.times import earliest

_QUIET_S, _MOST_SURPLUS = 1.0, 1000
_SURPLUS_SAVED_AT_ONCE = 32


class PodCleanup:
    def __init__(self, settings: TaskSettings, pods: ElasticPodSet) -> None:
        self._pods = pods
        self._most_kept = {True: settings.array.kept_succeeded, False: settings.array.kept_failed}
        self._kept: dict[bool, deque[Json]] = {True: deque(), False: deque()}
        self.deletions = PodDeletions(settings.force_deletion_after)
        self.surplus = DeletionQueue(_SURPLUS_SAVED_AT_ONCE)
        """Pods that have ended, and for whose deletion no one waits."""
        self.to_release: dict[str, Json] = {}
        """By UID: pods that no longer need our finalizer."""
        self.busy_at = float("-inf")
        """When a member last started or ended."""

    def release(self, pod: Json) -> None:
        if finalizer.is_on(pod):
            self.to_release[uid_of(pod)] = pod

    def keep(self, pod: Json, *, succeeded: bool) -> None:
        (kept := self._kept[succeeded]).append(pod)
        if len(kept) > self._most_kept[succeeded]:
            self.surplus.add(kept.popleft())

    def due_at(self, now: float) -> float | None:
        """None if there is nothing to do."""
        surplus_at = self._surplus_waits_until(now) or self.surplus.due_at(now)
        return earliest(now if self.to_release else None, self.deletions.due_at(now), surplus_at)

    async def run(self, client: Client, now: float, save_logs: SaveLogs) -> list[Error]:
        errors = await drain_batch(self.to_release, partial(finalizer.remove, client=client))
        errors += await self.deletions.run(client, now, save_logs)
        if not self._surplus_waits_until(now):
            errors += await self.surplus.run(client, save_logs)
        return errors

    def _surplus_waits_until(self, now: float) -> float | None:
        """These deletions compete with members' starts for the server, so they wait for a pause."""
        quiet_at = self.busy_at + _QUIET_S
        can_wait = 0 < len(self.surplus) <= _MOST_SURPLUS and self.busy_at <= now < quiet_at
        return quiet_at if can_wait and not self._pods.ended_pods_use_quota else None
