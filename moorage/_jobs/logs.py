"""Reads a job's logs line by line, from its pods and from what was saved. Nothing here prints."""

import asyncio
from collections.abc import AsyncGenerator, Sequence

import anyio

from moorage._jobs.cluster import ClusterAccess
from moorage._jobs.job import JobView
from moorage._jobs.log_entries import LogEntry, LogLine, LogNotice
from moorage._jobs.pods import LogSelection

__all__ = ["LogEntry", "LogLine", "LogNotice", "read_logs"]


async def read_logs(
    cluster: ClusterAccess,
    job: JobView,
    selection: LogSelection,
    *,
    follow: bool = False,
    tail: int | None = None,
) -> AsyncGenerator[LogEntry, None]:
    """Raises `Error` if there is nothing to show. `tail` is a number of lines, for each pod."""
    # Its models would slow the start of every other command.
    from moorage._jobs.log_reader import LogReader

    # A generator must not yield inside a task group, so the reading has a task of its own.
    send, receive = anyio.create_memory_object_stream[Sequence[LogEntry]]()

    async def produce() -> None:
        with send:
            await LogReader(cluster, job, selection, send.send, tail).run(follow=follow)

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
