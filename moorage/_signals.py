"""Handles SIGTERM while the manager starts. It imports nothing slow, so that it can run first."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Until the manager sets its own handler, there is nothing to finish or to release.

    A container's first process ignores a signal that it has no handler for. Without this handler, a
    pod that was deleted while it started would run on, and might hold the Lease when it is killed.
    """
    before = signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
