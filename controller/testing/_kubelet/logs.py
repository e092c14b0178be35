"""What one run of a container printed."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from itertools import islice
from typing import NamedTuple

_KEPT_BYTES = 10 * 2**20  # This is the kubelet's default containerLogMaxSize.
_LINE_OVERHEAD_BYTES = 128  # Python needs this much for a line besides its text.
_LONGEST_LINE_BYTES = 16 * 2**10  # containerd splits a line that is longer than this.


class ContainerLogLine(NamedTuple):
    time: float
    text: bytes


class ContainerLog:
    """A container's log, in memory. The oldest lines are dropped, as a kubelet's rotation does."""

    def __init__(self) -> None:
        self._lines: deque[ContainerLogLine] = deque()
        self._written = 0
        self._size = 0
        self._unfinished = b""
        self._closed = False
        self._changed = asyncio.Event()

    def write(self, data: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        for line in lines:
            self._append(line + b"\n")
        if len(self._unfinished) >= _LONGEST_LINE_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._closed = True
        self._changed.set()

    def tail(self, count: int) -> list[ContainerLogLine]:
        return list(islice(reversed(self._lines), min(count, len(self._lines))))[::-1]

    async def read(
        self, *, tail: int | None, follow: bool
    ) -> AsyncIterator[list[ContainerLogLine]]:
        """Yield batches of lines, until the present or, with `follow`, until the log is closed."""
        position = 0 if tail is None else max(self._written - tail, 0)
        while True:
            batch, position = self.tail(self._written - position), self._written
            yield batch
            if not follow:
                return
            while position == self._written:
                if self._closed:
                    return
                self._changed.clear()
                await self._changed.wait()

    def _flush(self) -> None:
        if self._unfinished:
            self._append(self._unfinished)
            self._unfinished = b""

    def _append(self, text: bytes) -> None:
        self._lines.append(ContainerLogLine(time.time(), text))
        self._written += 1
        self._size += len(text) + _LINE_OVERHEAD_BYTES
        while self._size > _KEPT_BYTES:
            self._size -= len(self._lines.popleft().text) + _LINE_OVERHEAD_BYTES
        self._changed.set()
