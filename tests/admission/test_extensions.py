"""Time limits that are raised while a job runs."""

import pytest

from tests.admission.test_backfill import HOUR
from tests.admission.world import GPU, World, pods


def admitted(world, name, gpus, node, limit):
    world.submit(name, pods(1, gpus), limit=limit)
    assert world.decide() == [name]
    world.pod(f"{name}-0", node, world.sets[name][0].spec, of=name)


def raise_limit(world, name, limit):
    """Returns why it was refused."""
    world.patch(name, {"spec": {"timeLimit": limit}})
    world.update(name)
    world.decide()
    return world.decisions[name].refusal


def test_a_limit_is_raised_up_to_a_reserved_start_and_not_past_it():
    world = World(holdAfter="0s")
    world.node("n1")
    admitted(world, "long", 2, "n1", 3 * HOUR)
    admitted(world, "short", 2, "n1", HOUR)
    world.submit("big", pods(1, 8), namespace="b")
    world.decide()

    assert raise_limit(world, "short", 3 * HOUR) == ""
    assert world.status("short")["deadline"] == world.status("long")["deadline"]
    why = raise_limit(world, "short", 3 * HOUR + 1)
    assert why.endswith("is reserved for a job of another namespace from 2030-03-17 20:46 UTC")
    world.restart()
    world.decide()
    assert world.status("short")["timeLimitSeconds"] == 3 * HOUR


def test_a_reservation_of_other_nodes_is_no_obstacle_and_the_queues_maximum_is_one():
    world = World(holdAfter="0s")
    world.team("a", maxTimeLimit="10h")
    world.node("n1")
    admitted(world, "long", 6, "n1", 3 * HOUR)
    world.node("n2")
    admitted(world, "short", 4, "n2", HOUR)
    world.submit("big", pods(1, 8))
    world.decide()
    assert raise_limit(world, "long", 10 * HOUR) == ""
    assert "above the 10h that its Queue a allows" in raise_limit(world, "long", 11 * HOUR)


def test_a_limit_is_not_raised_into_reserved_quota():
    world = World(holdAfter="0s")
    world.node("n1")
    world.quota({f"requests.{GPU}": 6})
    admitted(world, "runs", 4, "n1", HOUR)
    world.submit("next", pods(1, 4))
    world.decide()
    assert raise_limit(world, "runs", 2 * HOUR).startswith("its quota is reserved for next")


@pytest.mark.parametrize("fit", ["nodes", "total"])
def test_a_job_that_backfills_gets_no_more_time_before_it_has_created_its_pods(fit):
    world = World(holdAfter="0s", fit=fit)
    world.node("n1")
    admitted(world, "long", 4, "n1", 3 * HOUR)
    world.submit("big", pods(1, 8))
    world.decide()
    world.submit("short", pods(1, 2), limit=HOUR)
    assert world.decide() == ["short"]
    assert raise_limit(world, "short", 9 * HOUR).startswith("its capacity is reserved for big")


def test_pods_that_are_planned_for_other_nodes_are_no_obstacle():
    world = World(holdAfter="0s")
    world.node("n1")
    admitted(world, "long", 7, "n1", 3 * HOUR)
    world.node("n2", gpus=2)
    world.submit("big", pods(1, 8))
    world.submit("short", pods(1, 2), limit=HOUR)
    assert world.decide() == ["short"]
    assert "has reserved" in world.why("big")
    assert raise_limit(world, "short", 9 * HOUR) == ""
