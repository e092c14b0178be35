import gc
import weakref
from types import SimpleNamespace

import pytest

from controller import Controller, _collector
from tests.runtime import stage as staging
from tests.runtime.stage import WIDGET, Calls, managing

stage, logged = staging.stage, staging.logged
HOUR = 3600


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def process(monkeypatch):
    state = SimpleNamespace(now=0, blocks=100)
    monkeypatch.setattr(_collector, "time", SimpleNamespace(monotonic=lambda: state.now))
    monkeypatch.setattr(_collector, "sys", SimpleNamespace(getallocatedblocks=lambda: state.blocks))
    before = gc.get_threshold(), list(gc.callbacks)
    yield state
    assert (gc.get_threshold(), gc.callbacks, gc.get_freeze_count()) == (*before, 0)


def dying_after_a_collection(companions):
    survivors = [Cycle(), *([] for _ in range(companions))]
    gc.collect()
    return weakref.ref(survivors[0])


def test_many_survivors_are_set_aside_and_a_few_are_not(process):
    with _collector.short_pauses():
        among_many, among_few = map(dying_after_a_collection, (6000, 10))
        gc.collect()
        assert (among_many() is None, among_few() is None) == (False, True)


def test_a_cycle_that_was_set_aside_goes_on_a_day_when_memory_has_grown(process):
    with _collector.short_pauses():
        cycle, freed = dying_after_a_collection(6000), []
        for hours, process.blocks in (25, 100), (50, 120), (51, 130), (75, 130):
            process.now = hours * HOUR
            gc.collect()
            gc.collect()
            freed.append(cycle() is None)
    assert freed == [False, False, False, True]


def test_changes_to_a_served_managers_cache_start_a_collection(process, stage, logged, monkeypatch):
    monkeypatch.setattr(_collector, "_CHANGES", 20)
    monkeypatch.setattr(_collector, "_THRESHOLDS", (0, 0, 0))  # Nothing else starts one.
    calls, freed = Calls(), []

    async def change():
        cycle = weakref.ref(Cycle())
        for changes in 5, 10:
            for _ in range(changes):
                stage.put(WIDGET, "a")
            await calls.take()
            freed.append(cycle() is None)
        manager.stop()

    manager = managing(Controller(WIDGET, calls), change)
    manager.serve()
    assert freed == [False, True]
