"""Long work that shares the event loop."""

import asyncio
import time
from collections.abc import Generator
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Steps: TypeAlias = Generator[None, None, T]
"""Work that yields wherever its caller may pause it."""

_SLICE_S = 0.004  # of work, between two turns of the event loop


async def in_slices(steps: Steps[T]) -> T:
    """Run the steps, and let the event loop turn every few milliseconds."""
    pause_at = time.perf_counter() + _SLICE_S
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result
        if time.perf_counter() >= pause_at:
            await asyncio.sleep(0)
            pause_at = time.perf_counter() + _SLICE_S
