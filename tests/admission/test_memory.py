"""The manager freezes what outlives a collection, so a reference cycle there is a leak."""

import asyncio
import gc
from collections import Counter
from contextlib import contextmanager

import pytest

from reconcilers.reports.survey import take_survey
from tests.admission.test_properties import Story


@contextmanager
def cyclic_garbage():
    """After the block, it holds the objects that only the collector could free."""
    found = []
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        yield found
        gc.collect()
        found += gc.garbage
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


@pytest.mark.parametrize("order", ["fair", "priority"])
def test_scheduling_and_reporting_leave_no_reference_cycle(order):
    stories = [Story(seed, order=order, holdAfter="1s") for seed in range(10)]
    with cyclic_garbage() as garbage:
        for story in stories:
            world = story.play()
            asyncio.run(take_survey(world.queue.teams, [world.queue], world.now))
    ours = (type(each) for each in garbage if type(each).__module__.startswith("reconcilers."))
    assert Counter(ours) == {}
