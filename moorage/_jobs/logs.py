"""Reads a job's logs, line by line. Nothing here prints."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import anyio

from controller.errors import BadRequest, Error, Forbidden, NotFound
from moorage._jobs.cluster import POD, ClusterAccess, job_query, latest, pod_queries
from moorage._jobs.job import JobView
from moorage._jobs.pods import LogSelection, PodView, choose, pods_of

_LONGEST_LINE = 64 * 2**10  # bytes that are held while a line has no end
_MOST_STREAMS = 100  # Each is a connection through the API server to a node.


@dataclass(frozen=True, slots=True)
class LogLine:
    """One line that a pod has printed, without its newline."""

    text: str
    pod: str
    prefix: str = ""
    """`[pod] ` if the lines of several pods may come, and otherwise empty."""

    def __str__(self) -> str:
        return self.prefix + self.text


@dataclass(frozen=True, slots=True)
class LogNotice:
    """A remark about the logs, such as that some are gone."""

    text: str
    is_missing: bool = False
    """Whether it tells of a log that was asked for and cannot be shown."""

    def __str__(self) -> str:
        return self.text


LogEntry: TypeAlias = LogLine | LogNotice
_Emit: TypeAlias = Callable[[Sequence[LogEntry]], Awaitable[None]]


async def read_logs(
    cluster: ClusterAccess,
    job: JobView,
    selection: LogSelection,
    *,
    follow: bool = False,
    tail: int | None = None,
) -> AsyncGenerator[LogEntry, None]:
    """Raises `Error` if there is nothing to show. `tail` is a number of lines, for each pod."""
    # A generator must not yield inside a task group, so the reading has a task of its own.
    send, receive = anyio.create_memory_object_stream[Sequence[LogEntry]]()

    async def produce() -> None:
        with send:
            await _read(cluster, job, selection, _LogReader(cluster, send.send, tail), follow)

    producer = asyncio.create_task(produce())
    try:
        async for entries in receive:
            for entry in entries:
                yield entry
        await producer
    finally:
        producer.cancel()
        with receive, send, anyio.CancelScope(shield=True):
            await asyncio.gather(producer, return_exceptions=True)


async def _read(
    cluster: ClusterAccess,
    job: JobView,
    selection: LogSelection,
    reader: "_LogReader",
    follow: bool,
) -> None:
    if selection.index is not None:
        job.check_index(selection.index)
    if selection.attempt is not None:
        job.check_attempt()
    pods = pods_of(job, await cluster.pods(job))
    if follow and not job.summary.finished:
        job, pods = await _follow(cluster, reader, job, selection)
    else:
        chosen = choose(pods, selection)
        for pod, container in chosen:
            if pod.restart_count(container) is not None:
                await reader.copy(pod, container, prefix=len(chosen) > 1, follow=False)
    if not reader.opened:
        await reader.emit(_saved_log(job, pods, selection))


class _LogReader:
    def __init__(self, cluster: ClusterAccess, emit: _Emit, tail: int | None) -> None:
        self._client, self.emit, self._tail = cluster.client, emit, tail
        self._streams = anyio.Semaphore(_MOST_STREAMS)
        self.opened = False

    async def copy(self, pod: PodView, container: str, *, prefix: bool, follow: bool) -> None:
        head = f"[{pod.name}] " if prefix else ""
        try:
            async with (
                self._streams,
                self._client.read_log(
                    pod.obj, container=container, follow=follow, tail=self._tail
                ) as log,
            ):
                self.opened = True
                async for lines in _whole_lines(log):
                    texts = lines.decode(errors="backslashreplace").split("\n")
                    await self.emit([LogLine(text, pod.name, head) for text in texts])
        except (NotFound, BadRequest) as error:  # The pod is gone, or has not started yet.
            await self.emit([LogNotice(f"{pod.name} has no log: {error}")])
        except Forbidden:
            raise
        except Error as error:
            self.opened = True
            await self.emit([LogNotice(f"cannot read the log of {pod.name}: {error}", True)])


async def _whole_lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    rest = b""
    async for chunk in chunks:
        lines, newline, rest = (rest + chunk).rpartition(b"\n")
        if newline:
            yield lines
        if len(rest) > _LONGEST_LINE:
            yield rest
            rest = b""
    if rest:
        yield rest


async def _follow(
    cluster: ClusterAccess, reader: _LogReader, job: JobView, selection: LogSelection
) -> tuple[JobView, list[PodView]]:
    """Follows every attempt and restart, until no selected container can start any more."""
    started: set[tuple[str, str, int]] = set()
    last_message = ""
    async with (
        cluster.watch([job_query(job), *pod_queries(job)]) as feed,
        anyio.create_task_group() as copies,
    ):
        while True:
            snapshot = await feed.next()
            job = (current := latest(job, snapshot)) or job
            pods = pods_of(job, snapshot[POD])
            for pod, container in choose(pods, selection):
                restarts = pod.restart_count(container)
                key = pod.obj["metadata"]["uid"], container, restarts or 0
                if restarts is not None and key not in started:
                    started.add(key)
                    copies.start_soon(_copy, reader, pod, container, selection)
            passed = selection.attempt is not None and selection.attempt < job.attempt
            if current is None or job.summary.finished or passed or job.spoke:
                break
            if (
                not started
                and job.summary.is_queued
                and job.summary.message not in ("", last_message)
            ):
                last_message = job.summary.message
                await reader.emit([LogNotice(f"the {job} is waiting: {last_message}")])
    return job, pods


async def _copy(reader: _LogReader, pod: PodView, container: str, selection: LogSelection) -> None:
    alone = pod.is_alone or selection.index is not None
    await reader.copy(pod, container, prefix=not alone, follow=True)


def _saved_log(job: JobView, pods: list[PodView], selection: LogSelection) -> list[LogEntry]:
    """Returns the part of the log that the job has saved, or raises to say why there is none."""
    if job.spoke:
        raise Error(
            f"the {job} was sent to the cluster {job.spoke}, and its logs stay there. "
            "Run this with that cluster's --context or --kubeconfig"
        )
    if chosen := choose(pods, selection):
        pod = chosen[0][0]
        raise Error(f"the pod {pod.name} has no log: it is {pod.state}. Use -f to wait for it")
    if selection.role and choose(pods, LogSelection(selection.attempt, selection.index)):
        roles = sorted({role for pod in pods for role in (pod.role, *pod.containers) if role})
        raise Error(f"the {job} has no role {selection.role}. Choose from {', '.join(roles)}")
    for attempt, log in reversed(job.saved_logs.items()):
        if selection.attempt in (None, attempt):
            notice = LogNotice(
                f"the pods of attempt {attempt} are gone. This is the end of its log"
            )
            return [notice, *(LogLine(text, "") for text in log.removesuffix("\n").split("\n"))]
    if job.summary.is_queued and not (job.attempt or job.array):
        reason = job.summary.message or "it is new"
        raise Error(f"the {job} has not started: {reason}. Use -f to wait for it")
    if not job.array and (selection.attempt or 0) > job.attempt:
        raise Error(
            f"the {job} has had no attempt {selection.attempt}. Its latest is {job.attempt}"
        )
    which = f" for {selection}" if str(selection) else ""
    raise Error(
        f"the {job} has no pods{which}, and a log goes with its pod. "
        f"`moorage status {job.kind.name.lower()}/{job.name}` shows what was kept"
    )
