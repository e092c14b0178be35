"""The manager dies before and after each of its writes in turn."""

from functools import partial

import pytest

from tests.faults.scenarios import (
    SCENARIOS,
    WITH_TWO_NAMESPACES,
    at_every_write,
    survives,
    survives_a_deletion,
)

pytestmark = pytest.mark.timeout(3600)


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_a_job_comes_out_the_same_wherever_the_manager_dies(cluster, scenario):
    await cluster.add_node(gpus=8)
    crashes = await at_every_write(partial(survives, cluster, scenario))
    print(f"{scenario.__name__}: {crashes} crash points")


@pytest.mark.parametrize("scenario", WITH_TWO_NAMESPACES)
async def test_a_team_gets_the_same_wherever_the_manager_dies(cluster, other, scenario):
    await cluster.add_node(gpus=8)
    crashes = await at_every_write(partial(survives, cluster, scenario, other=other))
    print(f"{scenario.__name__}: {crashes} crash points")


async def test_a_job_that_is_deleted_in_any_step_leaves_nothing(cluster):
    await cluster.add_node(gpus=8)
    crashes = await at_every_write(partial(survives_a_deletion, cluster))
    print(f"deletion in each step: {crashes} crash points")
