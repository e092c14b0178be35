"""Keeps the garbage collector from stalling the event loop.

A full collection walks every object, which takes 150 ms with a queue of 10,000 jobs. Nearly all
that a manager keeps for long is free of cycles, and so is released by its reference count. We
therefore set aside whatever survives a full collection, and the next walks only what is new.
"""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Python's 700 would have it walk each object that merely outlives a request. With these, every
# third collection is a full one, of some 30,000 objects.
_THRESHOLDS = (10_000, 0, 0)
_THAW_S = 24 * 3600  # a cycle that was set aside may die later, so once in a while we walk them all


@contextmanager
def short_pauses() -> Iterator[None]:
    """This changes the whole process, so it is only for whoever owns that."""
    thaw_at = time.monotonic() + _THAW_S

    def set_aside(phase: str, info: dict[str, int]) -> None:
        nonlocal thaw_at
        if phase == "stop" and info["generation"] == 2:
            gc.freeze()
            if time.monotonic() >= thaw_at:
                thaw_at = time.monotonic() + _THAW_S
                gc.unfreeze()

    before = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    gc.callbacks.append(set_aside)
    gc.collect()
    try:
        yield
    finally:
        gc.callbacks.remove(set_aside)
        gc.set_threshold(*before)
        gc.unfreeze()
