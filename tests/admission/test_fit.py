"""Order, demand, fit by node, promises and their explanations."""

import pytest

from reconcilers.admission import Stage
from reconcilers.admission.quotas import quota_of, trim_quota
from reconcilers.admission.scheduler.cycle import Policies
from reconcilers.admission.scheduler.ordering import PriorityOrdering
from reconcilers.admission.usage import usage_of
from reconcilers.pods import trim
from tests.admission.world import GPU, World, pods, spec, two_nodes

TAINT = {"key": "gpu", "value": "a100", "effect": "NoSchedule"}


def fragmented(**settings):
    world = two_nodes(**settings)
    world.pod("x", "n1", spec(5))
    world.pod("y", "n2", spec(5))
    return world


def test_a_gang_waits_for_a_node_though_the_sum_would_do():
    world = fragmented()
    world.submit("gang", pods(1, 6))
    assert world.decide() == []
    assert world.why("gang") == "needs 1 node with 6 free nvidia.com/gpu; no node has that many"
    world.pod("x", "n1", spec(5), phase="Succeeded")
    assert world.decide() == ["gang"]


@pytest.mark.parametrize(("fit", "admitted"), [("total", ["six"]), ("off", ["six", "huge"])])
def test_the_other_ways_to_fit(fit, admitted):
    world = fragmented(fit=fit)
    world.submit("six", pods(1, 6))
    world.submit("huge", pods(100, 8))
    assert world.decide() == admitted
    assert world.decide() == []


def test_priority_then_age_and_what_does_not_fit_is_skipped():
    world = two_nodes(preemption="never")
    for name, gpus, priority in [
        ("old", 4, 0),
        ("new", 4, 0),
        ("big", 8, 5),
        ("top", 6, 9),
        ("tiny", 2, -1),
    ]:
        world.submit(name, pods(1, gpus), priority=priority)
    assert world.decide() == ["top", "big", "tiny"]
    world.end("top")
    assert world.decide() == ["old"]


def test_a_pause_is_a_deadline():
    world = two_nodes()
    world.submit("paused", pods(1, 1), not_before=world.now + 90)
    assert (world.decide(), world.deadline) == ([], world.now + 90)
    world.now += 90
    assert world.decide() == ["paused"]


def affinity(*terms):
    required = {"nodeSelectorTerms": list(terms)}
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    }


def expression(key, operator, *values, part="matchExpressions"):
    return {part: [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("fields", "fits"),
    [
        ({"nodeSelector": {"zone": "a"}}, True),
        ({"nodeSelector": {"zone": "b"}}, False),
        ({"nodeName": "other"}, False),
        (affinity(expression("zone", "In", "b"), expression("zone", "In", "a")), True),
        (affinity(expression("zone", "NotIn", "a")), False),
        (affinity(expression("absent", "NotIn", "a")), True),
        (affinity(expression("zone", "Exists")), True),
        (affinity(expression("zone", "DoesNotExist")), False),
        (affinity(expression("cores", "Gt", "9")), True),
        (affinity(expression("cores", "Lt", "9")), False),
        (affinity(expression("zone", "Gt", "9")), False),
        (affinity(expression("metadata.name", "In", "n", part="matchFields")), True),
        (affinity({}), False),
    ],
)
def test_selectors_and_required_affinity(fields, fits):
    world = World()
    world.node("n", labels={"zone": "a", "cores": "16"})
    world.submit("gang", pods(1, 1, **fields))
    assert bool(world.decide()) is fits


@pytest.mark.parametrize(
    ("toleration", "fits"),
    [
        ({"key": "gpu", "value": "a100"}, True),
        ({"key": "gpu", "value": "t4"}, False),
        ({"key": "gpu", "operator": "Exists"}, True),
        ({"key": "gpu", "operator": "Exists", "effect": "NoExecute"}, False),
        ({"operator": "Exists"}, True),
        ({"key": "gpu", "operator": "Gt", "value": "a100"}, False),
    ],
)
def test_taints(toleration, fits):
    world = World()
    world.node("n", taints=[TAINT, {"key": "soft", "effect": "PreferNoSchedule"}])
    world.submit("gang", pods(1, 1, tolerations=[toleration]))
    assert bool(world.decide()) is fits


@pytest.mark.parametrize(
    ("operator", "bound", "fits"),
    [("Gt", "899", True), ("Gt", "900", False), ("Lt", "901", True), ("Lt", "900", False)],
)
def test_a_toleration_may_compare_the_taints_value(operator, bound, fits):
    world = World()
    world.node("n", taints=[{"key": "sla", "value": "900", "effect": "NoSchedule"}])
    toleration = {"key": "sla", "operator": operator, "value": bound}
    world.submit("gang", pods(1, 1, tolerations=[toleration]))
    assert bool(world.decide()) is fits


def test_a_device_may_stand_for_its_toleration():
    world = World(tolerateRequestedResources=True)
    world.node("n", taints=[{"key": GPU, "value": "present", "effect": "NoSchedule"}])
    world.submit("gpu", pods(1, 1))
    world.submit("cpu", pods(1, cpus=1))
    assert world.decide() == ["gpu"]


def test_a_node_needs_capacity_for_one_more_pod():
    world = World()
    world.node("n", pods=2)
    world.pod("x", "n", spec())
    world.submit("gang", pods(2))
    assert world.decide() == []
    assert world.why("gang") == "needs free pod slots on nodes for 2 pods; only 1 pod fits"


def test_unlike_pods_are_packed_hardest_first():
    world = two_nodes()
    world.submit("sizes", pods(2, 3), pods(2, 5))
    assert world.decide() == ["sizes"]
    world = two_nodes()
    world.submit("choosy", pods(1, 8), pods(1, 1, nodeName="n1"))
    assert world.decide() == ["choosy"]


@pytest.mark.parametrize(
    ("gang", "words"),
    [
        (pods(2, 8), "needs 2 nodes with 8 free nvidia.com/gpu each, and the untolerated taint"),
        (pods(2, 8), "rules out some nodes; only 1 node has that many among the others"),
        (pods(1, cpus=65), "needs 1 node with 65 free cpu, but would not fit"),
        (pods(1, cpus=65), "; no node has that much"),
        (pods(7, 2), "needs capacity for 7 pods with 2 nvidia.com/gpu each, "),
        (pods(7, 2), "; only 5 pods fit"),
        (pods(1, 9), "the untolerated taint gpu=a100:NoSchedule rules out nodes that could run it"),
        (pods(1, 1, nodeSelector={"zone": "b"}), "the nodeSelector zone=b rules out"),
        (pods(1, 17), "would not fit even if all ready, schedulable nodes were empty"),
        (pods(2_000_000_000, 1), "needs capacity for 2000000000 pods"),
    ],
)
def test_the_explanation_is_in_the_users_terms(gang, words):
    world = two_nodes()
    world.node("large", gpus=16, taints=[TAINT])
    world.pod("x", "n1", spec(5))
    world.submit("gang", gang)
    assert world.decide() == []
    assert words in world.why("gang")


def test_a_message_stands_while_only_its_figures_change():
    world = two_nodes()
    world.pod("x", "n1", spec(5))
    world.submit("gang", pods(2, 8))
    world.decide()
    first = world.why("gang")
    world.pod("y", "n2", spec(5))
    world.decide()
    assert world.why("gang") != first
    assert world.decisions["gang"].message_replacing(first) == first


def test_declared_demand_above_the_templates_needs_the_sum_and_is_held_until_idle():
    world = two_nodes()
    world.submit("greedy", pods(1, 2), declared={GPU: 15})
    world.submit("next", pods(1, 2))
    assert world.decide() == ["greedy"]
    world.update("greedy", stage=Stage.ENDED)
    world.submit("large", pods(1, 4))
    assert world.decide() == ["next"]
    assert world.why("large").startswith("needs 4 nvidia.com/gpu in total")


def test_declared_demand_alone_is_mcads_way():
    world = fragmented(demand="declared")
    world.submit("six", declared={GPU: 6})
    world.submit("one", declared={GPU: 1})
    assert world.decide() == ["six"]
    world.pod("six-0", "n1", spec(3), of="six")
    assert world.decide() == []


def test_the_place_of_a_failed_or_deleted_pod_is_kept_until_the_workload_has_ended():
    world = two_nodes()
    world.running("gang", "n1", "n2", gpus=8)
    world.submit("next", pods(1, 8))
    world.pod("gang-0", "n1", spec(8), of="gang", phase="Failed")
    world.remove_pod("gang-1")
    assert world.decide() == []
    world.update("gang", ended=frozenset({0}))
    assert world.decide() == ["next"]


def test_a_success_frees_its_place_only_when_no_more_pods_are_due():
    world = two_nodes()
    world.submit("gang", pods(2, 8, completions=3), stage=Stage.ADMITTED)
    world.submit("next", pods(1, 8))
    world.pod("first", "n1", spec(8), of="gang", phase="Succeeded")
    assert world.decide() == []
    world.pod("second", "n2", spec(8), of="gang", phase="Succeeded")
    assert world.decide() == ["next"]


def test_a_label_from_another_namespace_cannot_cancel_a_promise():
    world = two_nodes()
    world.submit("gang", pods(2, 8), stage=Stage.ADMITTED)
    world.pod("forged", "n1", spec(), of="gang", namespace="b")
    world.submit("next", pods(1, 1))
    assert world.decide() == []


def test_members_of_an_array_start_as_far_as_they_fit_and_keep_their_place():
    world = two_nodes()
    for index in range(5):
        world.submit(f"member-{index}", pods(1, 8), created=0.0, uid="array")
    world.submit("later", pods(1, 8))
    assert world.decide() == ["member-0", "member-1"]
    world.end("member-0")
    world.submit("member-0-again", pods(1, 8), created=0.0, uid="array")
    assert world.decide() == ["member-0-again"]


def test_a_cycle_takes_no_more_steps_for_a_longer_queue_of_the_same_shapes():
    def steps(length):
        world = fragmented()
        for index in range(length):
            world.submit(f"gang-{index}", pods(1, 4 + index % 3))
        world.decide()
        world.pod("change", "n1", spec(cpus=1))
        return sum(1 for _ in world.queue.cycle(world.now))

    assert steps(300) == steps(3)


def test_an_event_that_changes_nothing_calls_for_no_cycle():
    cycles = []

    def ordering(state, now):
        cycles.append(now)
        return PriorityOrdering(state, now)

    world = fragmented(policies=Policies(ordering=ordering))
    world.submit("gang", pods(1, 6))
    world.decide()
    for event in list(world.history):
        world.send(*event)
    world.decide()
    assert len(cycles) == 1


def half_scheduled():
    """Each would fit if the other left."""
    world = two_nodes()
    for name, node in (("first", "n1"), ("second", "n2")):
        world.submit(name, pods(1, 5), pods(1, 3), stage=Stage.ADMITTED)
        world.pod(f"{name}-small", node, spec(3), of=name, number=1)
    world.pod("stranger", "n1", spec(1))
    world.pod("stranger-2", "n2", spec(1))
    for name in ("first", "second"):
        world.pod(f"{name}-large", "", spec(5), of=name)
    return world


def test_of_two_gangs_that_block_each_other_only_the_later_is_sent_back():
    world = half_scheduled()
    world.decide()
    assert (world.evicted, world.deadline) == ([], world.now + 10)
    world.now += 10
    world.decide()
    assert world.evicted == ["second"]
    assert world.decisions["second"].reason == "Stranded"
    world.restart()
    world.decide()
    assert world.evicted == []


def test_a_gang_that_has_done_real_work_is_not_sent_back():
    world = two_nodes()
    world.running("gang", "n1", "n2", gpus=8)
    world.now += 3600
    world.remove_node("n2")
    world.pod("gang-1", "", spec(8), of="gang")
    world.now += 3600
    world.decide()
    assert world.evicted == []


def test_a_gang_that_has_been_whole_is_left_to_its_grace_period():
    world = half_scheduled()
    for name in ("first", "second"):
        world.update(name, started=True)
    world.now += 10
    world.decide()
    assert world.evicted == []


def test_gangs_too_intricate_to_plan_in_one_step_are_refused():
    with pytest.raises(ValueError, match="65 different sizes and placements"):
        World().submit("sizes", *(pods(1, cpus=n) for n in range(65)))
    with pytest.raises(ValueError, match="257 selectors, affinity expressions and tolerations"):
        World().submit("terms", pods(1, **affinity(*[expression("a", "Exists")] * 257)))


def test_a_quantity_that_only_the_server_accepts_counts_as_very_large():
    metadata = {"name": "p"}
    pod = trim({"metadata": metadata, "spec": spec(cpus="1e400"), "status": {}})
    assert dict(usage_of(pod).requests)["cpu"] > 10**18
    quota = trim_quota({"spec": {"hard": {"cpu": "1e400"}}}) | {"metadata": metadata}
    assert quota_of(quota).hard["requests.cpu"] > 10**18


def test_a_gang_that_was_once_whole_is_not_stranded_by_a_lost_pod():
    world = two_nodes()
    world.running("gang", "n1", "n2", gpus=8)
    world.decide()
    world.pod("gang-1", "", spec(8), of="gang")
    world.pod("stranger", "n2", spec(1))
    world.now += 60
    assert (world.decide(), world.evicted) == ([], [])
