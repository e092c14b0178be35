"""Runs a manager as the whole process: the event loop, signals and default logging."""

import asyncio
import importlib.util
import os
import signal
from collections.abc import Callable

import anyio
import structlog

from controller import logs
from controller._manager.shutdown import Runnable


def run_as_process(run: Runnable, stop: Callable[[], None]) -> None:
    """Call `run` on a new event loop. SIGTERM or SIGINT calls `stop`, and a second one exits."""

    def begin_stop() -> None:
        structlog.get_logger().info("stopping; a second signal exits at once")
        stop()

    async def run_with_signals() -> None:
        loop, signalled = asyncio.get_running_loop(), False

        # This bypasses the event loop, so that a second signal works while the loop is blocked.
        def handle(*_: object) -> None:
            nonlocal signalled
            if signalled:
                os._exit(1)
            signalled = True
            loop.call_soon_threadsafe(begin_stop)

        before = {each: signal.signal(each, handle) for each in (signal.SIGTERM, signal.SIGINT)}
        try:
            await run()
        finally:
            for each, handler in before.items():
                signal.signal(each, handler)

    if not structlog.is_configured():
        logs.configure()
    uvloop = importlib.util.find_spec("uvloop") is not None
    anyio.run(run_with_signals, backend_options={"use_uvloop": uvloop})
