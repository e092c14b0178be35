"""Deletes what an attempt created and waits for its pods, with force after a deadline."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

from controller import Client, Json
from controller.errors import Conflict, Error, UnknownKind
from mappers.labels import OUTCOME_FINALIZER, RUN, labels_of
from reconcilers.jobs.batches import run_batch
from reconcilers.jobs.logs import SaveLogs
from reconcilers.jobs.owned import describe, poll_at, uid_of
from reconcilers.pods import is_terminating
from reconcilers.times import earliest

_SAVE_RECHECK_S = 10.0  # A finished save wakes the job, so this only marks that work remains.


class DeletionFailed(Error):
    """The server refused to delete an object."""


class Remaining(NamedTuple):
    """What a teardown still waits for. Events tell of progress, and `wake` is its next deadline."""

    wake: float | None = None
    objects: Sequence[Json] = ()


async def tear_down(
    client: Client,
    objects: Iterable[Json],
    list_pods: Callable[[], Awaitable[list[Json]]],
    *,
    now: float,
    force_at: float | None,
) -> Remaining | None:
    """Returns None once the objects and the pods are gone. Raises `DeletionFailed`."""
    left = await delete_all(client, objects)
    for obj in left:
        if is_terminating(obj) and RUN not in labels_of(obj):  # no cache shows it to the releaser
            with suppress(Conflict):
                await client.remove_finalizer(obj, OUTCOME_FINALIZER)
    pods = await list_pods()
    if force_at is not None and now >= force_at:
        force_at, forced = None, set(map(uid_of, pods))
        if not (pods := await delete_all(client, pods, force=True)):
            left = await delete_all(
                client, (o for o in left if uid_of(o) not in forced), force=True
            )
    if left or pods:
        return Remaining(earliest(force_at, poll_at(left, now)), [*left, *pods])
    return None


async def delete_all(
    client: Client, objects: Iterable[Json], *, force: bool = False, if_unchanged: bool = True
) -> list[Json]:
    """Returns what is left. One failure does not spare the others, and is raised after them."""
    left, failures = [], []
    for obj in objects:
        can_hurry = force and obj["metadata"].get("deletionGracePeriodSeconds")
        try:
            # If it has changed it may no longer be ours. That change's event brings us back.
            if (is_terminating(obj) and not can_hurry) or not await client.delete(
                obj, grace_period=0 if force else None, if_unchanged=if_unchanged, missing_ok=True
            ):
                left.append(obj)
        except Conflict:
            left.append(obj)
        except UnknownKind:  # it went with its CRD
            continue
        except Error as error:
            failures.append(f"cannot delete {describe(obj)}: {error}")
    if failures:
        raise DeletionFailed(failures[0])
    return left


class DeletionQueue(dict[str, Json]):
    """By UID: pods that are deleted a few at a time, each once its log is saved."""

    def __init__(self, saved_at_once: int | None = None) -> None:
        """A pod's time to be saved starts with its turn, so a limit trades speed for its log."""
        super().__init__()
        self._saved_at_once = saved_at_once
        self._awaits_logs = False

    def add(self, pod: Json) -> None:
        self[uid_of(pod)], self._awaits_logs = pod, False

    def due_at(self, now: float) -> float | None:
        return now + _SAVE_RECHECK_S * self._awaits_logs if self else None

    async def run(self, client: Client, save_logs: SaveLogs) -> list[Error]:
        async def delete(pod: Json) -> None:
            self._awaits_logs = False
            await client.delete(pod, missing_ok=True)
            self.pop(uid_of(pod), None)

        self._awaits_logs = True
        next_up = islice(self.values(), self._saved_at_once)
        return await run_batch((pod for pod in next_up if save_logs([pod])), delete)


class PodDeletions:
    """The teardown of an elastic pod set, whose pods go one by one."""

    def __init__(self, force_after: float) -> None:
        self._force_after = force_after
        self._force_at: dict[str, float] = {}  # ascending
        self.graceful = DeletionQueue()
        self.forced: dict[str, Json] = {}

    def delete(self, pod: Json) -> None:
        self.graceful.add(pod)

    def force_later(self, pod: Json, now: float) -> None:
        self.forced[uid_of(pod)] = pod
        self._force_at.setdefault(uid_of(pod), now + self._force_after)

    def cancel(self, pod: Json) -> None:
        for each in (self.graceful, self.forced, self._force_at):
            each.pop(uid_of(pod), None)

    def due_at(self, now: float) -> float | None:
        return self.graceful.due_at(now) or next(iter(self._force_at.values()), None)

    async def run(self, client: Client, now: float, save_logs: SaveLogs) -> list[Error]:
        async def force(pod: Json) -> None:
            await client.delete(pod, grace_period=0, missing_ok=True)
            self.cancel(pod)

        errors = await self.graceful.run(client, save_logs)
        overdue = takewhile(lambda uid: self._force_at[uid] <= now, self._force_at)
        pods = (self.forced[uid] for uid in overdue if uid not in self.graceful)
        return errors + await run_batch(pods, force)
