"""Keeps the garbage collector from stalling the event loop.

A full collection walks every object, which takes 150 ms with a queue of 10,000 jobs. Nearly all
that a manager keeps for long is free of cycles, and so is released by its reference count. We
therefore collect often, and set the survivors aside whenever there are many.
"""

import gc
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

# Python's 700 would have it walk each object that merely outlives a request. With these, every
# third collection is a full one.
_THRESHOLDS = (10_000, 0, 0)
# Python counts new objects less freed ones, so a cache that is replaced starts no collection, and
# the next would walk it all. We also start one after this many changes to the caches.
_CHANGES = 2_000
_MANY = 5_000  # survivors
# A cycle that was set aside may die later. To find it takes a walk over all objects, which is a
# stall, so we do that at most once a day, and only if memory has grown.
_THAW_S, _GROWTH = 24 * 3600, 1.25


class _Collector:
    active: ClassVar["_Collector | None"] = None

    def __init__(self) -> None:
        self.changes = 0
        self._thaw_at, self._least_blocks = time.monotonic() + _THAW_S, math.inf

    def on_collection(self, phase: str, info: dict[str, int]) -> None:
        if phase == "stop" and info["generation"] == 2:
            if len(gc.get_objects()) > _MANY:
                gc.freeze()
            if time.monotonic() >= self._thaw_at:
                self._thaw_if_grown()
            self.changes = 0

    def _thaw_if_grown(self) -> None:
        self._thaw_at, blocks = time.monotonic() + _THAW_S, sys.getallocatedblocks()
        if blocks > self._least_blocks * _GROWTH:
            gc.unfreeze()
            self._least_blocks = math.inf
        else:
            self._least_blocks = min(self._least_blocks, blocks)


def count_change() -> None:
    if collector := _Collector.active:
        collector.changes += 1
        if collector.changes >= _CHANGES:
            gc.collect()


@contextmanager
def short_pauses() -> Iterator[None]:
    """This changes the whole process, so it is only for whoever owns that."""
    before, collector = gc.get_threshold(), _Collector()
    _Collector.active = collector
    gc.set_threshold(*_THRESHOLDS)
    gc.callbacks.append(collector.on_collection)
    gc.collect()
    try:
        yield
    finally:
        _Collector.active = None
        gc.callbacks.remove(collector.on_collection)
        gc.set_threshold(*before)
        gc.unfreeze()
