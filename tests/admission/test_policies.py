"""Each part of a cycle can be replaced alone."""

from reconcilers.admission import Stage
from reconcilers.admission.scheduler.cycle import Policies
from reconcilers.admission.scheduler.reservation import Backfill
from tests.admission.policies import TAKING_TURNS, CheapestFirst
from tests.admission.world import World, pods, two_nodes


def test_an_ordering_can_reorder_after_every_admission():
    world = two_nodes(TAKING_TURNS)
    for namespace, priority in (("a", 0), ("b", 9)):
        for index in range(4):
            world.submit(f"{namespace}{index}", pods(1, 4), namespace=namespace, priority=priority)
    assert world.decide() == ["a0", "b0", "a1", "b1"]


def test_an_ordering_takes_turns_with_capacity_that_is_being_freed_too():
    world = two_nodes(TAKING_TURNS)
    world.running("leaving", "n1", "n2", gpus=8, namespace="c")
    world.update("leaving", stage=Stage.RELEASING)
    for name in ("a0", "a1", "b0", "b1"):
        world.submit(name, pods(1, 8), namespace=name[0])
    world.decide()
    reserved = [name for name, wait in world.decisions.items() if wait and wait.has_reservation]
    assert reserved == ["a0", "b0"]


def test_an_ordering_chooses_which_victim_goes_first():
    world = two_nodes(TAKING_TURNS)
    world.running("oldest", "n1", gpus=8, priority=9)
    world.running("old", "n2", gpus=4, priority=2)
    world.running("new and lowest", "n2", gpus=4, priority=1)
    world.submit("urgent", pods(1, 4), priority=5)
    assert (world.decide(), world.evicted) == ([], ["old"])


def test_preemption_is_right_when_priority_rises_and_falls_within_a_cycle():
    world = two_nodes(TAKING_TURNS, preemption="cluster")
    world.running("low", "n1", gpus=4, priority=1, namespace="z")
    world.running("middle", "n1", gpus=4, priority=5, namespace="z")
    world.running("top", "n2", gpus=8, priority=9, namespace="z")
    world.submit("too low", pods(1, 8), priority=2, namespace="a")
    world.submit("too large", pods(2, 8), priority=7, namespace="b")
    world.submit("too low again", pods(1, 8), priority=3, namespace="c")
    world.submit("enough", pods(1, 8), priority=6, namespace="d")
    world.submit("too late", pods(1, 4), priority=8, namespace="e")
    assert (world.decide(), world.evicted) == ([], ["low", "middle"])
    assert world.decisions["low"].cause == "preempted by enough, of priority 6"


def test_no_gang_is_evicted_that_the_ordering_would_admit_again_first():
    world = two_nodes(TAKING_TURNS, preemption="cluster")
    world.running("modest", "n1", gpus=8, namespace="a")
    world.running("first", "n2", gpus=8, priority=9, namespace="b")
    world.submit("second", pods(1, 8), priority=9, namespace="b")
    assert (world.decide(), world.evicted) == ([], [])


def test_a_placement_rule_filters_and_scores_nodes_and_its_objection_is_quoted():
    world = World(Policies(placement=CheapestFirst))
    world.node("costly", labels={"price": "9"})
    world.node("inexpensive", labels={"price": "1"})
    world.node("unpriced", gpus=16)
    world.submit("small", pods(1, 1))
    world.submit("large", pods(1, 16))
    assert world.decide() == ["small"]
    assert world.nodes_of("small") == {"inexpensive": 1}
    assert "the lack of a price rules out nodes that could run it" in world.why("large")


def test_a_preemption_rule_names_victims_and_the_cycle_reserves_what_they_free():
    class EvictAll:
        def __init__(self, snapshot, ordering):
            self.running = snapshot.state.admitted["a"]

        def victims(self, gang, demand):
            yield
            return list(self.running)

    world = two_nodes(Policies(preemption=EvictAll))
    world.running("high", "n1", "n2", gpus=8, priority=9)
    world.submit("low", pods(1, 8))
    assert (world.decide(), world.evicted) == ([], ["high"])
    assert world.decisions["low"].has_reservation


def test_a_reservation_rule_decides_whether_later_gangs_pass():
    class NeverHolds(Backfill):
        def hold(self, gang, demand, diagnosis):
            yield

    for reservation, admitted in ((Backfill, []), (NeverHolds, ["later"])):
        world = two_nodes(Policies(reservation=reservation), holdAfter="0s")
        world.running("small", "n1", gpus=1)
        world.submit("big", pods(2, 8))
        world.submit("later", pods(1, 1))
        assert world.decide() == admitted
