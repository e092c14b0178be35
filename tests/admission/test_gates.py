"""Pods at their gate, pins that the scheduler refuses, replacements and growth."""

import pytest

from reconcilers.admission import Evict, Place, Replace, Stage, Wait
from tests.admission.test_packing import PREFERRED, REQUIRED, racks
from tests.admission.world import pods, spec

OF_A_JOB = {"ownerReferences": [{"kind": "Job", "controller": True}]}
INDEX = "batch.kubernetes.io/job-completion-index"


def admitted(world, *sets, **options):
    world.submit("gang", *sets, **options)
    assert world.decide() == ["gang"]
    return world


def through_gates(world, *names, gpus=8, refuse=False, **options):
    for name in names:
        world.gated(name, spec(gpus), **{"of": "gang", **OF_A_JOB, **options})
    world.decide()
    return world.open_gates(refuse=refuse)


def test_each_gate_opens_as_its_pod_appears_and_the_plan_survives_a_restart():
    world = racks(3)
    world.pod("x", "a0", spec(1))
    admitted(world, pods(2, 8))
    assert through_gates(world, "first") == {"first": "a1"}
    assert world.told("first") == Place("a1", is_pinned=True)
    world.remove_pod("x")
    world.restart()
    assert through_gates(world, "second") == {"second": "a2"}


def test_no_node_is_given_twice_while_a_patch_is_under_way():
    world = admitted(racks(2), pods(2, 8))
    for name in ("first", "second"):
        world.gated(name, spec(8), of="gang")
        world.decide()
        world.gated(name, spec(8), of="gang", labels={"changed": "meanwhile"})
    assert {world.told(name).node for name in ("first", "second")} == {"a0", "a1"}


def test_neighbouring_ranks_are_neighbours_in_whatever_order_their_pods_appear():
    world = racks(0)
    for node, rack in (("n1", "b"), ("n2", "a"), ("n3", "b"), ("n4", "a")):
        world.node(node, labels={"rack": rack})
    admitted(world, pods(8, 4), topology=PREFERRED)
    nodes = {}
    for rank in (5, 0, 7, 2, 1, 6, 3, 4):
        nodes |= through_gates(world, str(rank), gpus=4, labels={INDEX: str(rank)})
    assert [nodes[str(rank)] for rank in range(8)] == "n2 n2 n4 n4 n1 n1 n3 n3".split()  # noqa: SIM905


def test_the_jobs_of_a_job_set_are_not_interleaved():
    world, nodes = admitted(racks(2), pods(4, 4)), {}
    for job, index in ("10", "00", "11", "01"):
        labels = {INDEX: index, "jobset.sigs.k8s.io/job-index": job}
        labels["jobset.sigs.k8s.io/replicatedjob-replicas"] = "2"
        nodes |= through_gates(world, job + index, gpus=4, labels=labels)
    assert nodes == {"00": "a0", "01": "a0", "10": "a1", "11": "a1"}


def test_a_pod_whose_node_was_taken_before_it_appeared_gets_another():
    world = admitted(racks(2), pods(1, 8))
    world.pod("stranger", "a0", spec(1))
    assert through_gates(world, "pod") == {"pod": "a1"}


def test_a_pod_is_placed_by_its_real_size():
    world = racks(2)
    world.pod("x", "a0", spec(4))
    admitted(world, pods(1, 4))
    assert through_gates(world, "larger", gpus=5) == {"larger": "a1"}


def test_the_replacement_of_a_lost_pod_goes_before_any_waiting_job():
    world = admitted(racks(2), pods(2, 8))
    through_gates(world, "first", "second")
    world.submit("urgent", pods(1, 8), priority=9, may_preempt=False)
    world.decide()
    world.remove_node("a1")
    world.remove_pod("second")
    assert through_gates(world, "again") == {}
    assert world.told("again").cause == "needs 1 node with 8 free nvidia.com/gpu"
    world.node("new")
    assert (world.decide(), world.open_gates()) == ([], {"again": "new"})


def test_a_replacement_waits_for_the_pod_that_is_still_stopping():
    world = admitted(racks(1), pods(1, 8))
    through_gates(world, "old")
    world.pod("old", "a0", spec(8), of="gang", deletionTimestamp=world.timestamp)
    assert through_gates(world, "new") == {}
    world.remove_pod("old")
    assert through_gates(world) == {"new": "a0"}


@pytest.mark.parametrize("topology", [REQUIRED, PREFERRED])
def test_a_replacement_stays_in_its_domain(topology):
    world = racks(1, 3)
    admitted(world, pods(2, 8), topology=topology)
    through_gates(world, "first", "second")
    world.remove_node("b1")
    world.remove_pod("second")
    assert through_gates(world, "again") == {"again": "b2"}


def test_a_pod_beyond_the_admitted_waits_in_its_jobs_place():
    world = racks(2)
    world.running("blocker", "a0", gpus=8)
    world.submit("older", pods(1, 8), not_before=world.now + 1)
    admitted(world, pods(1, 8))
    world.submit("younger", pods(1, 8))
    assert through_gates(world, "first", "more") == {"first": "a1"}
    (extra,) = (key.name for key, each in world.pod_decisions.items() if isinstance(each, Wait))
    world.now += 1
    world.end("blocker")
    assert (world.decide(), world.open_gates()) == (["older"], {})
    world.end("older")
    assert (world.decide(), world.open_gates()) == ([], {extra: "a0"})


def test_a_pod_beyond_the_admitted_may_preempt_as_its_job_would():
    world = racks(2)
    world.running("low", "a0", gpus=8)
    admitted(world, pods(1, 8), priority=5)
    through_gates(world, "first")
    through_gates(world, "more")
    assert world.evicted == ["low"]


@pytest.mark.parametrize("settings", [{}, {"placement": "scheduler"}, {"fit": "off"}])
def test_a_pod_whose_job_is_gone_is_let_through(settings):
    world = racks(0, **settings)
    world.gated("orphan", spec(8), of="gone")
    world.gated("unlabelled", spec(8))
    world.decide()
    assert (world.told("orphan"), world.told("unlabelled")) == (Place(), Place())


def test_the_gate_of_a_job_that_is_being_deleted_stays_shut():
    world = admitted(racks(1), pods(1, 8))
    world.update("gang", stage=Stage.RELEASING)
    assert through_gates(world, "late") == {}


def test_a_refused_pod_is_replaced_after_a_while_and_its_pin_is_not_repeated():
    world = admitted(racks(5), pods(1, 8))
    world.now += 100
    tried = []
    for number in range(4):
        through_gates(world, name := f"pod-{number}", refuse=True)
        tried.append(world.told(name))
        world.decide()
        if number < 3:
            assert (world.told(name), world.deadline) == (None, world.now + 10)
            world.now += 10
            world.decide()
            cause = f"the scheduler refused the pod {name} on the node a{number}: 0/2 nodes"
            assert world.told(name) == Replace(f"{cause} are available")
            world.remove_pod(name)
    assert tried == [*(Place(f"a{n}", is_pinned=True) for n in range(3)), Place("a3")]
    assert (world.decide(), world.evicted, world.pod_decisions) == ([], [], {})
    world.now += 10
    world.decide()
    assert world.decisions["gang"] == Evict(
        "NotStarted", "the pod pod-3 cannot be scheduled: 0/2 nodes are available"
    )


def test_the_only_node_is_tried_again_as_a_preference():
    world = admitted(racks(1), pods(1, 8))
    through_gates(world, "first", refuse=True)
    world.now += 10
    world.decide()
    world.remove_pod("first")
    through_gates(world, "second")
    assert world.told("second") == Place("a0", is_pinned=False)


@pytest.mark.parametrize(("nodes", "planned"), [(2, {"a1": 1}), (1, {"a0": 1})])
def test_the_gang_of_a_pod_that_nothing_would_replace_is_sent_back(nodes, planned):
    world = admitted(racks(nodes), pods(1, 8))
    through_gates(world, "bare", refuse=True, ownerReferences=[])
    world.now += 10
    world.decide()
    assert (world.evicted, world.decisions["gang"].reason) == (["gang"], "Stranded")
    world.remove_pod("bare")
    world.update("gang", stage=Stage.WAITING)
    world.restart()
    assert world.decide() == ["gang"]
    (placement,) = world.status("gang")["placement"]["podSets"]
    assert (placement["nodes"], placement.get("preferred", False)) == (planned, nodes == 1)


def test_a_new_gang_whose_gated_pod_fits_nowhere_is_sent_back():
    world = admitted(racks(2), pods(2, 8))
    world.pod("stranger", "a1", spec(1))
    assert len(through_gates(world, "first", "second")) == 1
    world.now += 10
    world.decide()
    assert world.decisions["gang"].cause.endswith("needs 1 node with 8 free nvidia.com/gpu")


@pytest.mark.parametrize(
    ("fields", "placement"),
    [
        ({"schedulerName": "volcano"}, {}),
        ({"nodeName": "a0"}, {}),
        ({"schedulerName": "default-scheduler"}, {"nodes": {"a0": 1}}),
        ({"resourceClaims": [{"name": "gpu"}]}, {"nodes": {"a0": 1}, "preferred": True}),
        ({"volumes": [{"ephemeral": {}}]}, {"nodes": {"a0": 1}, "preferred": True}),
        (
            {"volumes": [{"persistentVolumeClaim": {"claimName": "unbound"}}]},
            {"nodes": {"a0": 1}, "preferred": True},
        ),
    ],
)
def test_only_what_is_understood_is_pinned(fields, placement):
    world = admitted(racks(1), pods(1, 1, **fields))
    assert world.status("gang")["placement"]["podSets"] == [placement]
