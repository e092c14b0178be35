"""Copies logs in the background, so that no worker waits for a node or for the data store.

A pod may go once its log so far is saved, or once the timeout has passed. A manager that is killed
before that has deleted nothing, and the next one starts again. The log of a running container is
then followed, for what it prints between SIGTERM and its end.
"""

import asyncio
import contextvars
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

import anyio
import structlog

from controller import Json, Key, Manager, Resource
from controller.errors import Error
from controller.manifests import allow
from mappers.labels import INDEX, labels_of
from reconcilers.api.saved_logs import SavedLog, SavedLogs
from reconcilers.jobs.logs.copying import LogCopy, LogStore
from reconcilers.jobs.logs.record import Rank, Record
from reconcilers.jobs.logs.selection import ContainerRun, Keep, first_failure, runs_of
from reconcilers.jobs.logs.settings import LogSavingSettings
from reconcilers.jobs.owned import uid_of
from reconcilers.pods import POD, has_ended, is_terminating

PERMISSIONS = (
    allow(POD, ["get"], subresource="log"),
    allow(SavedLogs, ["get", "create", "update"]),
)
_NOT_SAVED = "LogNotSaved"
# With the size of a part, the first two bound the memory for buffers at about 300 MiB.
_MOST_READ, _MOST_FOLLOWED = 128, 512
_MOST_READ_FOR_ONE_JOB = 32  # One job on a dead node must leave room for the others.
_REMEMBERED_S = 300.0  # A pod that is still there after this is merely saved again.


class SaveLogs(Protocol):
    def __call__(
        self, pods: Iterable[Json], keep: Keep = Keep.UNSUCCESSFUL, primary: str | None = None
    ) -> bool:
        """Starts to save their logs, and returns whether the pods may be deleted yet.

        If not, the job is woken when they may. `primary` names the container of the program.
        """


@dataclass
class _PodSave:
    deadline: float
    """On the event loop's clock."""
    job_attempt: int
    had_ended: bool
    may_go: bool = False


@dataclass
class _JobSaves:
    job: Json
    """Only its identity."""
    record: Record
    folder: str
    wake: Callable[[], None]
    pods: dict[str, _PodSave] = field(default_factory=dict)
    reads: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(_MOST_READ_FOR_ONE_JOB)
    )


class LogSaver:
    def __init__(
        self,
        manager: Manager,
        settings: LogSavingSettings | None = None,
        store: LogStore | None = None,
    ) -> None:
        self._client, self._events = manager.client, manager.events
        self._settings, self._store = settings or LogSavingSettings(), store
        self._jobs: dict[str, _JobSaves] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._reads = asyncio.Semaphore(_MOST_READ)
        self._follows = asyncio.Semaphore(_MOST_FOLLOWED)
        self._is_stopped = False
        manager.add(self._cancel_at_shutdown)

    def save(
        self,
        job: Resource,
        wake: Callable[[], None],
        pods: Iterable[Json],
        keep: Keep = Keep.UNSUCCESSFUL,
        primary: str | None = None,
    ) -> bool:
        """With its first two arguments bound, this is the job's `SaveLogs`."""
        if not self._settings.save:
            return True
        keep = Keep.NONE if job.metadata.deletion_timestamp else keep
        known = saves.pods if (saves := self._jobs.get(job.metadata.uid)) else {}
        attempt = getattr(getattr(job, "status", None), "attempt", 0) or 0
        deadline = asyncio.get_running_loop().time() + self._settings.timeout
        may_go, new, counts = True, [], Counter[int]()
        for pod in pods:
            if (save := known.get(uid_of(pod))) and not _is_stale(save, pod):
                may_go &= save.may_go
                # Pods that keep appearing must not extend the wait of one teardown.
                if save.job_attempt == attempt and not is_terminating(pod):
                    deadline = min(deadline, save.deadline)
            elif runs := list(runs_of(pod, keep, attempt, primary)):
                if INDEX not in labels_of(pod):  # An array's status says which members have run.
                    counts[runs[0].id.attempt] += 1
                if runs := [run for run in runs if self._store or run.keeps_tail]:
                    new.append((pod, runs))
        if not new:
            return may_go
        saves = self._jobs[job.metadata.uid] = saves or self._begin(job, wake)
        for number, count in counts.items():
            saves.record.count_deleted(number, count)
        for pod, runs in sorted(new, key=lambda each: first_failure(each[0])):
            save = saves.pods[uid_of(pod)] = _PodSave(deadline, attempt, has_ended(pod))
            self._spawn(self._save_pod(saves, save, pod, runs, has_record=keep is not Keep.NONE))
        return may_go and deadline <= asyncio.get_running_loop().time()

    def _begin(self, job: Resource, wake: Callable[[], None]) -> _JobSaves:
        (namespace, name), uid = job.key, job.metadata.uid
        kind = {"apiVersion": job.api_version, "kind": job.kind}
        record = Record(self._client, Key(namespace, uid), kind | {"name": name, "uid": uid})
        identity = kind | {"metadata": {"namespace": namespace, "name": name, "uid": uid}}
        return _JobSaves(identity, record, f"{namespace}/{name}/{uid}", wake)

    async def _save_pod(
        self,
        saves: _JobSaves,
        save: _PodSave,
        pod: Json,
        runs: list[ContainerRun],
        *,
        has_record: bool,
    ) -> None:
        def release() -> None:
            if not save.may_go:
                save.may_go = True
                saves.wake()

        async def follow(copy: LogCopy, has_opened: asyncio.Event) -> None:
            async with self._follows:
                log = await copy.read(has_opened.set)
            has_opened.set()
            await self._record(saves, copy, log, has_record)

        loop = asyncio.get_running_loop()
        timer = loop.call_at(save.deadline, release)
        copies = [LogCopy(self._client, pod, run, self._store, saves.folder) for run in runs]
        try:
            async with saves.reads, self._reads:
                for copy in copies:
                    rank = Rank(True, copy.run.failed, copy.run.id.attempt)
                    if self._store or saves.record.has_room(rank):
                        await self._record(saves, copy, await copy.read(), has_record)
            async with anyio.create_task_group() as follows:
                for copy in copies:
                    if copy.run.is_running and copy.was_read and not self._follows.locked():
                        follows.start_soon(follow, copy, has_opened := asyncio.Event())
                        await has_opened.wait()
                release()
        except Exception as error:  # No fault here may keep a pod from being deleted.
            structlog.get_logger().error("saving a log failed", exc_info=error)
            release()
        finally:
            timer.cancel()
            loop.call_later(_REMEMBERED_S, self._forget, uid_of(saves.job), uid_of(pod), save)

    async def _record(
        self, saves: _JobSaves, copy: LogCopy, log: SavedLog | None, has_record: bool
    ) -> None:
        """An Event tells of what the record cannot, and of what an administrator must mend."""
        problem = log.error if log and (copy.was_read or not has_record) else None
        if has_record:
            if self._store and copy.is_in_store:
                saves.record.uri = self._store.uri(saves.folder)
            if log:
                saves.record.add(log)
            try:
                await saves.record.flush()
            except Error as error:
                problem = problem or f"the job's SavedLogs cannot be written: {error}"
        if problem:
            note = f"the log of {copy.run.id.pod} is not saved in full, as {problem}"
            self._events.warning(saves.job, _NOT_SAVED, note)

    def _forget(self, job_uid: str, pod_uid: str, save: _PodSave) -> None:
        if (saves := self._jobs.get(job_uid)) and saves.pods.get(pod_uid) is save:
            del saves.pods[pod_uid]
            if not saves.pods:
                del self._jobs[job_uid]

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        # With an empty context, its requests do not count as those of the reconcile that began it.
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if self._is_stopped:
            task.cancel()

    async def _cancel_at_shutdown(self) -> None:
        try:
            await anyio.sleep_forever()
        finally:
            self._is_stopped = True
            for task in self._tasks:
                task.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.gather(*self._tasks, return_exceptions=True)


def _is_stale(save: _PodSave, pod: Json) -> bool:
    """Whether a pod that was saved while it ran was spared after all, and has ended since."""
    return has_ended(pod) and not (save.had_ended or is_terminating(pod))
