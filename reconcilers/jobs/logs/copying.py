"""Reads one container's log in bounded memory: all of it into the data store, and its end."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from typing import Protocol

from controller import Client, Json
from controller.errors import Error
from reconcilers.api.saved_logs import TAIL_BYTES, SavedLog
from reconcilers.jobs.logs.selection import ContainerRun

_OPEN_TIMEOUT_S = 5.0  # The API server would try a dead node for 30 s.
_READ_TIMEOUT_S = 600.0
_PART_BYTES = 2**20
_FOLLOWED_PART_BYTES = 256 * 2**10  # It is smaller because many more logs are followed at once.
_LONGEST_ERROR = 300  # characters
# A kubelet that has lost a container's files says so in the body of a successful answer.
_KUBELET_ERRORS = (b"unable to retrieve container logs for ", b"failed to try resolving symlinks ")


class LogStore(Protocol):
    def uri(self, folder: str) -> str: ...

    async def write(self, path: str, offset: int, data: bytes) -> None:
        """Stores the part of a log that starts at this offset. Raises `Error`."""


class LogCopy:
    def __init__(
        self, client: Client, pod: Json, run: ContainerRun, store: LogStore | None, folder: str
    ) -> None:
        self._client, self._pod, self.run = client, pod, run
        self._store, self._path = store, f"{folder}/{run.id.path}"
        self._stored = 0
        self._store_error: str | None = None
        self.is_in_store = False
        self.was_read = False

    async def read(self, on_follow: Callable[[], None] | None = None) -> SavedLog | None:
        """Returns what the job should keep, if anything.

        With `on_follow` it reads until the container ends, and calls that once the stream is open.
        """
        run = self.run
        log = SavedLog(id=run.id.path, failed=run.failed)
        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(_OPEN_TIMEOUT_S):
                    stream = self._client.read_log(
                        self._pod,
                        container=run.id.container,
                        previous=run.is_previous,
                        follow=on_follow is not None,
                        # A kubelet counts lines, and each of those has at least one byte.
                        tail=None if self._store else TAIL_BYTES + 1,
                    )
                    chunks = await stack.enter_async_context(stream)
                if on_follow:
                    on_follow()
                async with asyncio.timeout(_READ_TIMEOUT_S):
                    part_bytes = _FOLLOWED_PART_BYTES if on_follow else _PART_BYTES
                    tail, size = await self._consume(chunks, part_bytes)
        except (Error, TimeoutError) as error:
            if on_follow:  # What it had printed before its deletion is saved already.
                return None
            log.error = f"it could not be read: {str(error) or 'its node took too long'}"
        else:
            self.was_read, log.error = True, self._store_error
            if run.keeps_tail:
                log.truncated = size > len(tail)
                log.write_tail(tail)
        log.error = log.error and log.error[:_LONGEST_ERROR]
        return log if log.tail or log.error else None

    async def _consume(self, chunks: AsyncIterator[bytes], part_bytes: int) -> tuple[bytes, int]:
        """Returns the end and the size. What an earlier read has stored is not stored again."""
        tail, part, size, skipped = b"", bytearray(), 0, self._stored
        async for chunk in chunks:
            if not size and chunk.startswith(_KUBELET_ERRORS):
                raise Error("its node no longer has it")
            tail = (tail + chunk)[-TAIL_BYTES:]
            part += chunk[max(skipped - size, 0) :]
            size += len(chunk)
            if len(part) >= part_bytes:
                await self._write(part)
        if part or not self.is_in_store:  # An empty file shows that the log is not missing.
            await self._write(part)
        return tail, size

    async def _write(self, part: bytearray) -> None:
        """Empties the buffer. If the store fails, the end of the log can still be kept."""
        if self._store and not self._store_error:
            try:
                await self._store.write(self._path, self._stored, bytes(part))
            except Error as error:
                self._store_error = f"the data store did not take it: {error}"
            else:
                self._stored, self.is_in_store = self._stored + len(part), True
        part.clear()
