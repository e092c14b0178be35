"""Tunes Python's garbage collector so that it does not stall the event loop.

A full collection walks every object, which takes 150 ms with a queue of 10,000 jobs. Nearly all
long-lived objects of a manager have no cycles, so reference counting frees them. The tuning
therefore collects often, and freezes the survivors whenever there are many, so that later
collections skip them.
"""

import gc
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

# With Python's default of 700, the collector would walk every object that outlives one request.
# With these thresholds, every third collection is a full one.
_THRESHOLDS = (10_000, 0, 0)
# Python counts allocations minus frees, so replacing a cache's contents triggers no collection,
# and the next one would walk all of the new objects. This many changes therefore trigger one too.
_CHANGES = 2_000
_FREEZE_ABOVE_SURVIVORS = 5_000
# A frozen cycle may become garbage later. Finding it takes a walk over all objects, which stalls
# the loop, so that happens at most once a day, and only if memory has grown by this factor.
_UNFREEZE_INTERVAL_S, _UNFREEZE_GROWTH = 24 * 3600, 1.25


class CollectorTuner:
    def __init__(self) -> None:
        self.is_active = True
        self._changes = 0
        self._unfreeze_at, self._least_blocks = time.monotonic() + _UNFREEZE_INTERVAL_S, math.inf

    def count_change(self) -> None:
        """Note that a long-lived object may have been replaced."""
        self._changes += 1
        if self._changes >= _CHANGES and self.is_active:
            gc.collect()

    def on_collection(self, phase: str, info: dict[str, int]) -> None:
        if phase == "stop" and info["generation"] == 2:
            if len(gc.get_objects()) > _FREEZE_ABOVE_SURVIVORS:
                gc.freeze()
            if time.monotonic() >= self._unfreeze_at:
                self._unfreeze_if_grown()
            self._changes = 0

    def _unfreeze_if_grown(self) -> None:
        self._unfreeze_at = time.monotonic() + _UNFREEZE_INTERVAL_S
        blocks = sys.getallocatedblocks()
        if blocks > self._least_blocks * _UNFREEZE_GROWTH:
            gc.unfreeze()
            self._least_blocks = math.inf
        else:
            self._least_blocks = min(self._least_blocks, blocks)


@contextmanager
def short_pauses() -> Iterator[CollectorTuner]:
    """Tune the collector for a block. This affects the whole process, so only a `main` calls it."""
    before, tuner = gc.get_threshold(), CollectorTuner()
    gc.set_threshold(*_THRESHOLDS)
    gc.callbacks.append(tuner.on_collection)
    gc.collect()
    try:
        yield tuner
    finally:
        tuner.is_active = False
        gc.callbacks.remove(tuner.on_collection)
        gc.set_threshold(*before)
        gc.unfreeze()
