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
        with suppress(OSError, RuntimeError):  # The terminal may be gone, or be in use by a write.
            note(f"interrupted by {signal.Signals(received[-1]).name}. {text}")
        return 128 + received[-1]

    # This bypasses the event loop, so that a second signal works while the loop is blocked.
    def handle(number: int, _: object) -> None:
        received.append(number)
        if len(received) > 1:
            os._exit(say(abandoned))
        loop.call_soon_threadsafe(scope.cancel)

    # Only the main thread gets signals, and under nohup SIGHUP must stay ignored.
    is_main = threading.current_thread() is threading.main_thread()
    handled = [each for each in _SIGNALS if is_main and signal.getsignal(each) != signal.SIG_IGN]
    before = {each: signal.signal(each, handle) for each in handled}
    try:
        with scope:
            yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
    if scope.cancelled_caught:
        raise SystemExit(say(stopped))
