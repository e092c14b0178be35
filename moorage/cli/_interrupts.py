"""Lets a command clean up, and say what became of its work, when a signal ends it."""

import asyncio
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio

from moorage._jobs.screen import note

_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


@contextmanager
def cancel_on_signal(*, stopped: str, abandoned: str) -> Iterator[None]:
    """A signal cancels the block, and then exits with the note `stopped`.

    A second one does not wait for the block to clean up, and exits with the note `abandoned`.
    """
    loop, scope, received = asyncio.get_running_loop(), anyio.CancelScope(), list[int]()

    def say(text: str) -> int:
        with suppress(OSError):  # After SIGHUP, the terminal may be gone.
            note(f"interrupted by {signal.Signals(received[-1]).name}. {text}")
        return 128 + received[-1]

    def handle(number: int) -> None:
        received.append(number)
        if len(received) > 1:
            os._exit(say(abandoned))
        scope.cancel()

    # Only the main thread gets signals, and under nohup SIGHUP must stay ignored.
    is_main = threading.current_thread() is threading.main_thread()
    handled = [each for each in _SIGNALS if is_main and signal.getsignal(each) != signal.SIG_IGN]
    for each in handled:
        loop.add_signal_handler(each, handle, each)
    try:
        with scope:
            yield
    finally:
        for each in handled:
            loop.remove_signal_handler(each)
    if scope.cancelled_caught:
        raise SystemExit(say(stopped))
