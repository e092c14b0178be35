"""`moorage run`, which also reports the longest stall of its event loop.

Arguments: the server, and the address for /metrics. Each scrape starts the gauge anew.
"""

import asyncio
import sys
import time

from prometheus_client import Gauge

from controller import Connection, logs
from moorage import wiring
from moorage.settings import Settings

STALL = "longest_stall_seconds"
_TICK_S = 0.01


class Stalls:
    """Measures in CPU time, so that the other processes on the machine do not count."""

    def __init__(self) -> None:
        self._longest = 0.0
        self._last = 0.0

    def tick(self) -> None:
        before, self._last = self._last, time.thread_time()
        self._longest = max(self._longest, self._last - before)
        asyncio.get_running_loop().call_later(_TICK_S, self.tick)

    def take(self) -> float:
        longest, self._longest = self._longest, 0.0
        return longest

    def start(self) -> None:
        self._last = time.thread_time()
        self.tick()


def main() -> None:
    server, metrics = sys.argv[1:]
    manager = wiring.build(
        Settings(), connection=Connection(server=server), metrics_address=metrics
    )
    stalls, run = Stalls(), manager.run
    Gauge(STALL, "Since the last scrape", registry=manager.registry).set_function(stalls.take)

    async def timed() -> None:
        stalls.start()
        await run()

    manager.run = timed  # type: ignore[method-assign]
    logs.configure("warn")
    manager.serve()


if __name__ == "__main__":
    main()
