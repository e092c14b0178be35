"""Chooses among live and saved logs, and reads them."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import TypeAlias

import anyio

from controller.errors import BadRequest, Error, Forbidden, NotFound
from moorage._jobs import missing_logs
from moorage._jobs.cluster import POD, ClusterAccess, job_query, latest, pod_queries
from moorage._jobs.job import JobView
from moorage._jobs.log_entries import LogEntry, LogLine, LogNotice
from moorage._jobs.pods import LogSelection, PodView, choose, in_order, pods_of
from moorage._jobs.saved_logs import LogArchive, SavedPod
from reconcilers.api.saved_logs import TAIL_BYTES, LogId

# These are the bytes that are held while a line has no end. The first is above the 10 MiB of a
# kubelet's log. A progress bar that is followed may never end its line, and must still be seen.
_LONGEST_LINE, _LONGEST_PROGRESS_BAR = 16 * 2**20, 64 * 2**10
_MOST_STREAMS = 100  # Each is a connection through the API server to a node.
_Emit: TypeAlias = Callable[[Sequence[LogEntry]], Awaitable[None]]


class LogReader:
    def __init__(
        self,
        cluster: ClusterAccess,
        job: JobView,
        selection: LogSelection,
        emit: _Emit,
        tail: int | None,
    ) -> None:
        self._cluster, self._job, self._selection = cluster, job, selection
        self._emit, self._tail = emit, tail
        self._archive = LogArchive(cluster.client, job)
        self._streams = anyio.Semaphore(_MOST_STREAMS)
        self._live: list[PodView] = []
        self._found: dict[str, PodView | SavedPod] = {}
        """By UID, as are the next two."""
        self._shown: set[str] = set()
        self._failures: dict[str, str] = {}
        """These are told at the end, since a saved log may still make up for one."""

    async def run(self, *, follow: bool) -> None:
        job, selection = self._job, self._selection
        if selection.index is not None:
            job.check_index(selection.index)
        # Pods are listed first, because a log is saved before its pod goes.
        self._live = pods_of(job, await self._cluster.pods(job))
        await self._load_archive()
        if selection.attempt is not None:
            self._check_attempt()
        follow = follow and not job.summary.finished
        chosen = choose(self._pods(), selection)
        for pod, container in chosen:
            if isinstance(pod, SavedPod):
                await self._copy_saved(pod, container, prefix=self._has_several(chosen))
            elif not follow:
                await self._copy(pod, container, prefix=self._has_several(chosen), follow=False)
        if follow:
            await self._follow()
        if follow or self._failures:  # Pods may have gone before they could be read.
            self._live = [pod for pod in self._live if pod.uid not in self._failures]
            await self._load_archive()
            for pod, container in (chosen := choose(self._pods(), selection)):
                if isinstance(pod, SavedPod) and pod.uid not in self._shown:
                    await self._copy_saved(pod, container, prefix=self._has_several(chosen))
        await self._tell_what_is_missing()

    async def _load_archive(self) -> None:
        """The store is left alone if the pods have it all, since a user may lack access to it."""
        await self._archive.load_record()
        selection, live = self._selection, choose(self._live, self._selection)
        has_others = self._job.array and selection.index is None
        has_deleted = any(str(pod.attempt) in self._archive.deleted_pods for pod, _ in live)
        if has_others or has_deleted or self._failures or not live:
            await self._archive.load_store(selection.index)

    def _check_attempt(self) -> None:
        """A labelled job's pods do not record their attempt, but its saved logs do."""
        try:
            self._job.check_attempt()
        except Error:
            self._live = []
            if not choose(self._archive.pods, self._selection):
                raise

    def _pods(self) -> list[PodView | SavedPod]:
        """Unless it is asked for, the log of an earlier attempt must not pass for the last one."""
        job, archive, uids = self._job, self._archive, {pod.uid for pod in self._live}
        saved = [pod for pod in archive.pods if pod.uid not in uids]
        if saved and self._selection.attempt is None and job.array:
            _, has_succeeded = missing_logs.array_ends(job)
            saved = [
                pod
                for pod in saved
                if any(map(archive.is_whole, pod.logs)) or not has_succeeded(pod.index or 0)
            ]
        elif saved and self._selection.attempt is None:
            attempts = [pod.attempt for pod in self._live] + [pod.attempt for pod in saved]
            last = job.attempt if job.summary.succeeded else max(attempts)
            saved = [pod for pod in saved if pod.attempt == last]
        return in_order([*self._live, *saved])

    def _has_several(self, chosen: Sequence[object]) -> bool:
        return len(chosen) > 1 or bool(self._job.array and self._selection.index is None)

    async def _follow(self) -> None:
        """Follows every attempt and restart, until no selected container can start any more."""
        job, selection = self._job, self._selection
        started: set[tuple[str, str, int]] = set()
        last_message = ""
        async with (
            self._cluster.watch([job_query(job), *pod_queries(job)]) as feed,
            anyio.create_task_group() as copies,
        ):
            while True:
                snapshot = await feed.next()
                job = self._job = (current := latest(job, snapshot)) or job
                self._live = pods_of(job, snapshot[POD])
                for pod, container in choose(self._live, selection):
                    self._found[pod.uid], restarts = pod, pod.restart_count(container)
                    if restarts is not None and (pod.uid, container, restarts) not in started:
                        started.add((pod.uid, container, restarts))
                        prefix = not pod.is_alone and selection.index is None
                        copies.start_soon(
                            partial(self._copy, pod, container, prefix=prefix, follow=True)
                        )
                passed = selection.attempt is not None and selection.attempt < job.attempt
                if current is None or job.summary.finished or passed or job.spoke:
                    break
                message = job.summary.message
                is_waiting = job.summary.is_queued or not self._live
                if not started and is_waiting and message not in ("", last_message):
                    await self._tell(f"the {job} is waiting: {(last_message := message)}")

    async def _copy(self, pod: PodView, container: str, *, prefix: bool, follow: bool) -> None:
        self._found[pod.uid] = pod
        if pod.restart_count(container) is None:
            return
        stream = self._cluster.client.read_log(
            pod.obj, container=container, follow=follow, tail=self._tail
        )
        try:
            async with self._streams, stream as log:
                self._shown.add(pod.uid)
                async for lines in _lines(log, pod.name, prefix=prefix, follow=follow):
                    await self._emit(lines)
        except BadRequest as error:  # Its container has not started after all.
            await self._tell(f"{pod.name} has no log: {error}")
        except Forbidden:
            raise
        except Error as error:
            cause = "it was deleted" if isinstance(error, NotFound) else error
            self._failures[pod.uid] = f"cannot read the log of {pod.name}: {cause}"

    async def _copy_saved(self, pod: SavedPod, container: str, *, prefix: bool) -> None:
        self._found[pod.uid], archive = pod, self._archive
        for log in (log for log in pod.logs if log.container == container):
            entry = archive.entries.get(log)
            if entry and entry.error and (entry.tail is None or entry.truncated):
                extent = "saved in full" if archive.has_text(log) else "saved"
                self._failures[pod.uid] = (
                    f"the log of {pod.name} was not {extent}, as {entry.error}"
                )
            else:
                self._failures.pop(pod.uid, None)
            if not archive.has_text(log):
                continue
            if not (self._shown or self._live_of(pod.attempt) or self._job.array):
                await self._tell(f"the pods of attempt {pod.attempt} are gone. This was saved")
            self._shown.add(pod.uid)
            try:
                await self._copy_saved_run(log, prefix=prefix)
            except Error as error:
                self._failures[pod.uid] = f"cannot read the saved log of {pod.name}: {error}"

    async def _copy_saved_run(self, log: LogId, *, prefix: bool) -> None:
        archive, last = self._archive, deque[LogLine](maxlen=self._tail)
        is_cut = not archive.is_whole(log) and archive.entries[log].truncated
        notice = f"this is only the last {TAIL_BYTES // 2**10} KiB of the log of {log.pod}"
        if is_cut and self._tail is None:
            await self._tell(notice)
        async for lines in _lines(archive.read(log), log.pod, prefix=prefix):
            if self._tail is None:
                await self._emit(lines)
            else:
                last.extend(lines)
        if is_cut and len(last) < (self._tail or 0):
            await self._tell(notice)
        await self._emit(list(last))

    def _live_of(self, attempt: int) -> bool:
        return any(pod.attempt == attempt for pod in self._live)

    async def _tell_what_is_missing(self) -> None:
        """Raises if nothing could be shown."""
        job, selection, archive = self._job, self._selection, self._archive
        gone = missing_logs.gone(job, selection, self._found.values(), archive)
        missing = [*self._failures.values(), *filter(None, [gone])]
        if not self._shown:
            if not self._failures and (why := missing_logs.why_none(job, selection, self._pods())):
                raise Error(why)
            if not await self._copy_from_status():
                raise Error("\n".join(missing) or missing_logs.all_gone(job, selection, archive))
        is_saved = not self._shown or any(isinstance(p, SavedPod) for p in self._found.values())
        if archive.problem and is_saved and not gone:
            await self._tell(archive.problem)
        await self._emit([LogNotice(text, is_missing=True) for text in missing])

    async def _copy_from_status(self) -> bool:
        """A Task's status has the last few lines of a failed attempt, whoever deleted its pods."""
        job, wanted = self._job, self._selection.attempt
        if self._selection != LogSelection(wanted):  # Those lines may be another container's.
            return False
        for attempt, log in reversed(job.saved_logs.items()):
            if wanted == attempt or (wanted is None and not job.summary.succeeded):
                await self._tell(
                    f"the pods of attempt {attempt} are gone. This is the end of its log"
                )
                lines = deque(log.removesuffix("\n").split("\n"), maxlen=self._tail)
                await self._emit([LogLine(text, "") for text in lines])
                return True
        return False

    async def _tell(self, text: str) -> None:
        await self._emit([LogNotice(text)])


async def _lines(
    chunks: AsyncIterator[bytes], pod: str, *, prefix: bool, follow: bool = False
) -> AsyncIterator[list[LogLine]]:
    head = f"[{pod}] " if prefix else ""
    async for lines in _whole_lines(chunks, follow=follow):
        texts = lines.decode(errors="backslashreplace").split("\n")
        yield [LogLine(text, pod, head) for text in texts]


async def _whole_lines(chunks: AsyncIterator[bytes], *, follow: bool) -> AsyncIterator[bytearray]:
    rest = bytearray()
    async for chunk in chunks:
        lines, newline, end = chunk.rpartition(b"\n")
        if newline:
            yield rest + lines
            rest = bytearray()
        rest += end
        if len(rest) > (_LONGEST_PROGRESS_BAR if follow and b"\r" in end else _LONGEST_LINE):
            yield rest
            rest = bytearray()
    if rest:
        yield rest
