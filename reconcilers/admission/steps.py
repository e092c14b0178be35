"""Long work that shares the event loop."""

import asyncio
import time
from collections.abc import Generator
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Pausable: TypeAlias = Generator[None, None, T]
"""Work that yields wherever its caller may pause it."""

_SLICE_S = 0.004  # of work, between two turns of the event loop
_SHARE = 0.05  # of one core, under a steady stream of events
_BURST_S = 0.02  # of work that may be done at once, so that a lone event never waits
_LONGEST_REST_S = 0.25


class CpuBudget:
    """Paces work whose cost does not depend on how many changes it takes in at once."""

    def __init__(self) -> None:
        self._left, self._as_of = _BURST_S, time.perf_counter()

    def spend(self, seconds: float) -> None:
        now = time.perf_counter()
        earned = min(self._left + (now - self._as_of) * _SHARE, _BURST_S)
        self._left, self._as_of = max(earned - seconds, -_LONGEST_REST_S * _SHARE), now

    def rest(self) -> float:
        """The seconds until what was spent has been earned."""
        return max(-self._left / _SHARE, 0)


async def in_slices(steps: Pausable[T], budget: CpuBudget | None = None) -> T:
    """Run the steps, and let the event loop turn every few milliseconds."""
    while True:
        cpu, pause_at = time.thread_time(), time.perf_counter() + _SLICE_S
        try:
            while True:
                next(steps)
                if time.perf_counter() >= pause_at:
                    break
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            if budget:
                budget.spend(time.thread_time() - cpu)
        await asyncio.sleep(0)
