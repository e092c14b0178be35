"""Preemption by priority, and reservations against starvation."""

import pytest

from reconcilers.admission import Stage
from tests.admission.world import GPU, pods, spec, two_nodes

MINUTE = 60


def test_the_lowest_and_newest_go_first_and_the_needless_are_spared():
    world = two_nodes()
    world.running("old", "n1", gpus=4, priority=1)
    world.running("new", "n1", gpus=4, priority=1)
    world.running("peer", "n2", gpus=7, priority=5)
    world.running("lowest", "n2", gpus=1, priority=0)
    world.submit("urgent", pods(1, 4), priority=5)
    assert (world.decide(), world.evicted) == ([], ["new"])
    assert world.decisions["new"].cause.startswith("preempted by urgent")


def test_no_one_is_preempted_for_a_gang_that_still_would_not_fit():
    world = two_nodes()
    world.running("low", "n1", gpus=8)
    world.pod("stranger", "n2", spec(1))
    world.submit("urgent", pods(2, 8), priority=5)
    assert (world.decide(), world.evicted) == ([], [])


@pytest.mark.parametrize(
    ("settings", "namespace", "evicted"),
    [
        ({}, "a", ["low"]),
        ({}, "b", []),
        ({"preemption": "cluster"}, "b", ["low"]),
        ({"preemption": "never"}, "a", []),
        ({"preemption": "cluster", "maxPriority": {"b": 1}}, "b", []),
        ({"preemption": "cluster", "maxPriority": {"*": 1, "b": 2}}, "b", ["low"]),
    ],
)
def test_who_may_preempt_whom(settings, namespace, evicted):
    world = two_nodes(**settings)
    world.running("low", "n1", "n2", gpus=8, priority=1)
    world.submit("urgent", pods(1, 1), priority=99, namespace=namespace)
    world.decide()
    assert world.evicted == evicted


def test_quota_is_freed_by_preemption_too():
    world = two_nodes()
    world.quota({f"requests.{GPU}": 4})
    world.running("low", "n1", gpus=4)
    world.submit("urgent", pods(1, 4), priority=1)
    world.decide()
    assert world.evicted == ["low"]


def test_capacity_being_freed_is_neither_freed_twice_nor_given_away_after_a_restart():
    world = two_nodes()
    world.running("other", "n2", gpus=7)
    world.running("victim", "n1", gpus=4)
    world.submit("urgent", pods(1, 8), priority=5)
    world.submit("filler", pods(1, 4))
    world.submit("harmless", pods(1, 1))
    assert (world.decide(), world.evicted) == (["harmless"], ["victim"])
    world.restart()
    assert (world.decide(), world.evicted) == ([], [])
    world.end("victim")
    assert world.decide() == ["urgent"]


def starving(**settings):
    """`big` needs both nodes whole, and there is always someone small on one."""
    world = two_nodes(**settings)
    world.node("pool", labels={"pool": "other"}, taints=[{"key": "pool", "effect": "NoSchedule"}])
    world.running("small", "n1", gpus=1)
    world.submit("big", pods(2, 8))
    return world


@pytest.mark.parametrize("placement", ["pinned", "scheduler"])
def test_after_the_set_wait_a_gang_holds_back_only_those_that_want_its_capacity(placement):
    """Only a pin keeps a pod that could use either pool off the nodes that are held."""
    world = starving(placement=placement)
    passing, held = (["either pool"], []) if placement == "pinned" else ([], ["either pool"])
    world.submit("early", pods(1, 1))
    assert (world.decide(), world.deadline) == (["early"], world.now + 10 * MINUTE)
    world.now += 10 * MINUTE
    assert world.decide() == []
    world.submit("rival", pods(1, 1), namespace="b")
    world.submit("no requests", pods(1))
    anywhere = {"tolerations": [{"operator": "Exists"}]}
    world.submit("either pool", pods(1, 1, **anywhere))
    world.submit("other pool", pods(1, 1, nodeSelector={"pool": "other"}, **anywhere))
    world.submit("higher", pods(1, 1), priority=1)
    assert world.decide() == ["higher", "no requests", *passing, "other pool"]
    assert "is reserved for a job of another namespace" in world.why("rival")
    assert "has reserved the nodes that will be free soonest" in world.why("big")
    for name in ("small", "early", "higher"):
        world.end(name)
    assert world.decide() == ["big", *held]


def test_a_hold_applies_to_summed_capacity_too():
    world = starving(fit="total")
    world.remove_node("pool")
    world.now += 10 * MINUTE
    world.submit("rival", pods(1, 1))
    world.submit("cpu only", pods(1, cpus=1))
    assert world.decide() == ["cpu only"]
    assert world.why("rival").startswith("the free capacity is reserved for big")


def test_a_reservation_survives_a_restart_lapses_and_is_made_again_for_longer():
    world = starving()
    world.now += 10 * MINUTE
    assert (world.decide(), world.deadline) == ([], world.now + 60 * MINUTE)
    world.submit("rival", pods(1, 1), namespace="b")
    world.now += 59 * MINUTE
    world.restart()
    assert world.decide() == []
    world.now += MINUTE
    assert world.decide() == ["rival"]
    world.end("rival")
    world.decide()
    assert world.deadline == world.now + 160 * MINUTE  # it wants two thirds of the cluster
    world.now = world.deadline
    assert (world.decide(), world.deadline) == ([], world.now + 230 * MINUTE)


@pytest.mark.parametrize("obstacle", ["size", "quota", "deployment", "endless gang"])
def test_a_gang_that_waiting_cannot_help_holds_back_nothing_and_says_so(obstacle):
    world = starving()
    if obstacle == "size":
        world.remove_node("n2")
    elif obstacle == "quota":
        world.quota({f"requests.{GPU}": 15})
    elif obstacle == "deployment":
        world.pod("server", "n2", spec(1, restartPolicy="Always"))
    else:
        world.update("small", endless=True)
    world.now += 10 * MINUTE
    world.submit("rival", pods(1, 1))
    assert world.decide() == ["rival"]
    assert world.decisions["big"].is_hopeless


def test_workers_that_restart_for_ever_inside_a_job_that_ends_are_worth_waiting_for():
    world = starving()
    world.submit("dask", pods(1, 1), stage=Stage.ADMITTED)
    world.pod("worker", "n2", spec(1, restartPolicy="Always"), of="dask")
    world.now += 10 * MINUTE
    world.submit("rival", pods(1, 1))
    assert world.decide() == []


def test_capacity_that_an_endless_gang_only_declares_is_not_worth_holding_for():
    world = two_nodes()
    world.running("server", "n1", gpus=1, declared={GPU: 9}, endless=True)
    world.submit("big", pods(1, 8))
    world.now += 10 * MINUTE
    world.submit("rival", pods(1, 1))
    assert world.decide() == ["rival"]


def test_capacity_is_not_kept_for_ever_around_a_pod_that_never_stops():
    world = two_nodes(holdFor="0s")
    world.running("stuck", "n1", gpus=1)
    world.update("stuck", stage=Stage.RELEASING)
    world.submit("big", pods(2, 8))
    world.submit("small", pods(1, 1))
    assert (world.decide(), world.deadline) == ([], world.now + 15 * MINUTE)
    assert world.why("small").startswith("the free capacity is kept for an earlier job")
    world.now += 15 * MINUTE
    assert world.decide() == ["small"]


def test_promises_that_contend_for_one_node_do_not_stop_preemption_on_another():
    world = two_nodes()
    for name in ("first", "second"):
        world.submit(name, pods(1, 8, nodeName="n1"), stage=Stage.ADMITTED, namespace="b")
    world.running("low", "n2", gpus=8)
    world.submit("urgent", pods(1, 8, nodeName="n2"), priority=9)
    world.decide()
    assert world.evicted == ["low"]
