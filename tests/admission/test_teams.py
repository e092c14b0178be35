"""Fair order, limits, guarantees and reclaim."""

import pytest

from reconcilers.admission import Stage
from tests.admission.world import GPU, World, pods, spec, two_nodes

HOUR = 3600


def test_teams_take_turns_whatever_their_priorities():
    world = two_nodes()
    for number in range(4):
        world.submit(f"a{number}", pods(1, 4), priority=2_000_000_000)
    for number in range(4):
        world.submit(f"b{number}", pods(1, 4), namespace="b", priority=number)
    assert world.decide() == ["a0", "b3", "a1", "b2"]


@pytest.mark.parametrize("settings", [{"order": "priority"}, {"preemption": "cluster"}])
def test_the_single_order_of_priority_can_be_had(settings):
    world = two_nodes(**settings)
    world.submit("b", pods(1, 8), namespace="b")
    for name in ("a0", "a1"):
        world.submit(name, pods(1, 8), priority=1)
    assert world.decide() == ["a0", "a1"]


def test_recent_use_counts_and_fades_and_so_do_pods_that_are_not_ours():
    def first_after(idle):
        world = two_nodes(usageHalfLife="24h")
        world.pod("notebook", "n1", spec(8))
        world.decide()
        world.now += 24 * HOUR
        world.remove_pod("notebook")
        world.running("steady", "n1", gpus=1, namespace="b")
        world.decide()
        world.now += idle
        world.submit("a", pods(1, 8))
        world.submit("b", pods(1, 8), namespace="b")
        return world.decide()

    assert (first_after(0), first_after(96 * HOUR)) == (["b"], ["a"])


def test_priority_preempts_within_a_queue_and_the_freed_capacity_is_the_preemptors():
    world = two_nodes()
    world.team("team", namespaces=["a", "dev"])
    world.running("theirs", "n2", gpus=8, namespace="b", priority=-9)
    world.running("ours", "n1", gpus=8, namespace="dev")
    world.running("more", "n1", gpus=0, namespace="dev")
    world.submit("urgent", pods(1, 8), priority=9)
    assert (world.decide(), world.evicted) == ([], ["ours"])
    world.submit("newcomer", pods(1, 8), namespace="c")
    world.end("ours")
    world.restart()
    assert world.decide() == ["urgent"]


def test_a_limit_holds_over_all_namespaces_of_a_queue_and_names_it():
    world = two_nodes()
    world.team("team", {"limit": 6}, namespaces=["a", "dev"])
    world.pod("notebook", "n1", spec(2), namespace="dev")
    for name, gpus in (("fits", 3), ("over", 2), ("never", 7)):
        world.submit(name, pods(1, gpus))
    assert world.decide() == ["fits"]
    assert world.why("over") == f"needs 2 {GPU} from the limit of its Queue team; 1 of 6 left"
    assert "which allows only 6 in total" in world.why("never")


def two_types(**settings):
    world = World(**settings)
    world.node("fast", labels={"type": "h100"})
    world.node("slow", gpus=16, labels={"type": "a100"})
    return world


def test_a_limit_on_one_type_sends_a_job_to_another():
    world = two_types()
    world.team("a", {"limit": 4, "nodeSelector": {"type": "h100"}})
    world.submit("first", pods(1, 4))
    world.submit("second", pods(1, 4))
    world.submit("choosy", pods(1, 4, nodeSelector={"type": "h100"}))
    assert world.decide() == ["first", "second"]
    assert (world.nodes_of("first"), world.nodes_of("second")) == ({"fast": 1}, {"slow": 1})
    assert f"{GPU} on type=h100 from the limit" in world.why("choosy")


def test_a_guarantee_of_one_type_reclaims_only_that_type():
    world = two_types()
    world.team("a", {"guarantee": 8, "nodeSelector": {"type": "h100"}})
    world.running("on fast", "fast", gpus=8, namespace="b")
    world.now += 1
    world.running("younger", "slow", gpus=16, namespace="b")
    world.submit("other type", pods(1, 8, nodeSelector={"type": "a100"}))
    assert (world.decide(), world.evicted) == ([], [])
    world.submit("any type", pods(1, 8))
    assert (world.decide(), world.evicted) == ([], ["on fast"])


def test_a_queue_under_its_guarantee_goes_first():
    world = two_nodes()
    world.team("a", {"guarantee": 12})
    world.running("held", "n1", gpus=8)
    world.submit("b", pods(1, 8), namespace="b")
    world.submit("a", pods(1, 4))
    assert world.decide() == ["a"]


def full_of_borrowers(**of_b):
    world = two_nodes()
    world.team("a", {"guarantee": 8})
    world.team("b", **of_b)
    for name, node, gpus in (("old", "n1", 4), ("young", "n1", 4), ("x", "n2", 6), ("y", "n2", 2)):
        world.now += 1
        world.running(name, node, gpus=gpus, namespace="b", priority=99)
    return world


@pytest.mark.parametrize(("gpus", "evicted"), [(2, ["y"]), (4, ["x"]), (8, ["x", "y"]), (9, [])])
def test_reclaim_evicts_as_few_and_as_young_as_will_do_and_only_within_the_guarantee(gpus, evicted):
    world = full_of_borrowers()
    world.submit("owner", pods(1, gpus) if gpus <= 8 else pods(3, 3))
    assert (world.decide(), sorted(world.evicted)) == ([], evicted)
    assert all(world.decisions[name].reason == "Reclaimed" for name in evicted)


def test_no_later_job_takes_what_a_job_will_need_while_its_check_is_renewed():
    world = full_of_borrowers()
    world.end("y")
    world.submit("owner", pods(1, 8))
    world.update("owner", checked_until=0.0)
    world.submit("later", pods(1, 2), namespace="b")
    assert (world.decide(), world.evicted) == ([], [])
    assert world.decisions["owner"].awaits_check
    world.end("owner")
    assert (world.decide(), world.evicted) == (["later"], [])


def test_with_no_guarantee_no_team_evicts_another():
    world = full_of_borrowers()
    world.submit("stranger", pods(1, 1), namespace="c", priority=1000)
    assert (world.decide(), world.evicted) == ([], [])


def test_a_job_is_not_evicted_before_its_least_run_time():
    world = full_of_borrowers(minRunTime="10m")
    world.submit("owner", pods(1, 4))
    assert (world.decide(), world.evicted) == ([], [])
    world.now = world.deadline
    assert (world.decide(), world.evicted) == ([], ["old"])


def test_the_victim_does_not_come_back_first():
    """kueue#3779"""
    world = two_nodes()
    world.team("a", {"guarantee": 12})
    world.team("b", {"guarantee": 64, "resource": "cpu"}, weight=100)
    world.running("held", "n1", gpus=4)
    world.running("borrower", "n2", gpus=8, namespace="b", priority=99)
    world.submit("owner", pods(1, 8))
    assert (world.decide(), world.evicted) == ([], ["borrower"])
    world.end("borrower")
    world.submit("borrower again", pods(1, 8, 1), namespace="b", priority=99)
    assert world.decide() == ["owner"]


def test_the_final_set_of_victims_is_judged_and_not_each_alone():
    """kueue#14543: either victim alone leaves b its guarantee, and both together would not."""
    world = full_of_borrowers(quotas=[{"resource": GPU, "guarantee": 10}])
    world.submit("owner", pods(1, 8))
    assert (world.decide(), world.evicted) == ([], [])
    world.end("owner")
    world.submit("modest", pods(1, 6))
    assert (world.decide(), world.evicted) == ([], ["x"])


def test_pods_that_do_not_divide_the_guarantees_are_not_traded():
    """volcano#3729"""
    world = World()
    world.node("n1", gpus=10)
    for team in "ab":
        world.team(team, {"guarantee": 5})
    for number, team in enumerate("aaabb"):
        world.running(f"{team}{number}", "n1", gpus=2, namespace=team)
    world.submit("more", pods(1, 2), namespace="b")
    assert (world.decide(), world.evicted) == ([], [])


def test_gpus_are_freed_on_one_node_and_not_where_the_youngest_are():
    """kueue#5243: b can spare eight GPUs, and its eight youngest are on two nodes."""
    world = two_nodes()
    for team in "ab":
        world.team(team, {"guarantee": 8})
    for number in range(16):
        world.now += 1
        world.running(f"b{number}", f"n{number % 2 + 1}", gpus=1, namespace="b")
    world.submit("owner", pods(1, 8))
    world.decide()
    assert sorted(world.evicted) == sorted(f"b{number}" for number in range(1, 16, 2))


def test_editing_or_deleting_a_queue_stops_no_job():
    world = full_of_borrowers()
    world.team("b", {"limit": 1}, maxTimeLimit="1s", paused=True)
    world.now += HOUR
    assert (world.decide(), world.evicted) == ([], [])
    assert "deadline" not in world.status("old")


def test_the_older_of_two_queues_has_a_namespace():
    world = two_nodes()
    world.team("older", namespaces=["a"], paused=True)
    world.now += 1
    world.team("a")
    world.submit("job", pods(1, 1))
    assert world.decide() == []
    assert world.why("job") == "its Queue older is paused; an administrator can resume it"


def test_with_an_autoscaler_a_limit_stands_in_for_the_nodes():
    world = World(fit="off")
    world.team("a", {"limit": 16})
    world.submit("low", pods(2, 8))
    world.submit("next", pods(1, 1))
    assert world.decide() == ["low"]
    world.submit("urgent", pods(1, 8), priority=1)
    assert (world.decide(), world.evicted) == ([], ["low"])


def test_with_an_autoscaler_a_gang_that_stays_partial_gives_back_what_it_has():
    world = two_nodes(fit="off")
    for name in ("partial", "pending"):
        world.submit(name, pods(2, 8), stage=Stage.ADMITTED)
        world.pod(f"{name}-0", "", spec(8), of=name)
    world.pod("partial-1", "n1", spec(8), of="partial")
    assert (world.decide(), world.evicted) == ([], [])
    world.now = world.deadline
    assert (world.decide(), world.evicted) == ([], ["partial"])


def test_with_an_autoscaler_an_array_has_a_bounded_number_of_pending_pods():
    world = World(fit="off")
    for number in range(150):
        world.submit(f"member{number}", pods(1, 1), uid="array")
    world.submit("another job", pods(1, 1))
    assert world.decide() == [*(f"member{number}" for number in range(100)), "another job"]
    assert world.decide() == []
    world.node("n1")
    world.pod("first", "n1", spec(1), of="member0")
    assert world.decide() == ["member100"]


def test_an_unused_guarantee_of_cpus_shields_no_borrowed_gpu_and_buys_no_turn():
    world = two_nodes()
    world.team("a", {"guarantee": 4})
    world.team("b", {"guarantee": 64, "resource": "cpu"})
    for team in "bc":
        for number in range(4):
            world.submit(f"{team}{number}", pods(1, 4, 1), namespace=team)
    assert world.decide() == ["b0", "c0", "b1", "c1"]
    for name in ("c0", "c1", "c2", "c3"):
        world.end(name)
    assert world.decide() == ["b2", "b3"]
    world.submit("owner", pods(1, 4, 1))
    assert (world.decide(), world.evicted) == ([], ["b3"])


def test_a_small_guarantee_puts_no_large_job_first():
    world = two_nodes()
    world.team("a", {"guarantee": 1})
    world.submit("older", pods(1, 1), namespace="b")
    world.submit("everything", pods(2, 8))
    assert world.decide() == ["older"]


def test_a_team_with_a_busy_past_still_gets_one_small_job_in_at_once():
    world = two_nodes()
    world.running("last week", "n1", "n2", gpus=8)
    world.decide()
    world.now += 168 * HOUR
    world.end("last week")
    for team in "ba":
        for number in range(16):
            world.submit(f"{team}{number}", pods(1, 1), namespace=team)
    assert world.decide() == ["b0", "a0", *(f"b{number}" for number in range(1, 15))]
