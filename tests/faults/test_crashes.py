"""A sample of the crash points. `make e2e` tries them all."""

import pytest

from tests.faults import scenarios


@pytest.mark.parametrize(
    ("scenario", "write", "after"),
    [(scenarios.success, 5, True), (scenarios.requeue, 6, True), (scenarios.task_retry, 2, True)],
)
async def test_a_job_comes_out_the_same_after_a_crash(h, scenario, write, after):
    assert await scenarios.survives(h, scenario, write, after)


async def test_a_job_that_is_deleted_half_created_leaves_nothing(h):
    assert await scenarios.survives_a_deletion(h, 3, True)
