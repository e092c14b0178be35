"""Which nodes a gang gets: best fit, and topology."""

import pytest

from controller import Key
from controller.testing import Node
from reconcilers.admission import Stage, TopologyLabels
from reconcilers.workloads import PodSet
from tests.admission.world import GPU, World, pods, spec

REQUIRED, PREFERRED = TopologyLabels(required="rack"), TopologyLabels(preferred="rack")


def racks(*sizes, **settings):
    """The nodes of rack a are a0, a1 and so on."""
    world = World(**settings)
    for rack, size in zip("abcde", sizes, strict=False):
        for index in range(size):
            world.node(f"{rack}{index}", labels={"rack": rack, "zone": "x" if rack < "c" else "y"})
    return world


def plan(world, *sets, **options):
    world.submit("gang", *sets, **options)
    assert world.decide() == ["gang"]
    return world.nodes_of("gang")


def test_small_jobs_share_a_node_and_leave_the_others_whole():
    world = racks(4)
    for index in range(4):
        world.submit(f"small-{index}", pods(1, 1, 1))
        world.decide()
    assert plan(world, pods(3, 8)) == {"a1": 1, "a2": 1, "a3": 1}


def test_a_pod_gets_the_node_that_is_left_with_the_fewest_gpus():
    world = racks(3)
    for node, gpus in (("a0", 2), ("a1", 5), ("a2", 7)):
        world.pod(node, node, spec(gpus))
    assert plan(world, pods(1, 3)) == {"a1": 1}


def test_of_several_devices_the_scarcest_counts():
    world = World()
    for name, nics in (("few-nics", 60), ("few-gpus", 100)):
        node = Node(name, gpus=8).manifest()
        node["status"]["allocatable"]["a.example.com/nic"] = nics
        world.send("node", Key("", name), node)
    world.pod("x", "few-gpus", spec(4))
    limits = {GPU: 1, "a.example.com/nic": 1}
    both = PodSet({"spec": {"containers": [{"resources": {"limits": limits}}]}}, 1)
    assert plan(world, both) == {"few-gpus": 1}


def test_a_pod_with_no_gpu_keeps_off_gpu_nodes_while_another_has_capacity():
    world = World()
    world.node("a-gpu", cpus=8)
    world.node("b-gpu-in-use", cpus=8)
    world.node("cpu", gpus=0, cpus=16)
    world.pod("x", "b-gpu-in-use", spec(8))
    assert plan(world, pods(5, cpus=4)) == {"cpu": 4, "b-gpu-in-use": 1}


@pytest.mark.parametrize(("others", "node"), [(1, "a1"), (0, "a0")])
def test_free_gpus_are_not_left_without_cpu_if_there_is_a_choice(others, node):
    world = racks(1 + others)
    world.pod("x", "a0", spec(4, 56))
    assert plan(world, pods(1, 1, 8)) == {node: 1}


def test_a_nodes_last_cpu_may_go_with_its_last_gpu():
    world = racks(2)
    world.pod("x", "a1", spec(7, 56))
    assert plan(world, pods(1, 1, 8)) == {"a1": 1}


@pytest.mark.parametrize("topology", [REQUIRED, PREFERRED])
def test_a_gang_takes_the_tightest_domain_that_fits(topology):
    assert plan(racks(4, 1, 3), pods(2, 8), topology=topology) == {"c0": 1, "c1": 1}


def test_a_required_domain_is_stored_and_holds_every_pod_set():
    world = racks(2, 3)
    plan(world, pods(1, cpus=64), pods(2, 8, 1), topology=REQUIRED)
    assert world.status("gang")["placement"]["nodeSelector"] == {"rack": "b"}
    assert {*world.nodes_of("gang", 0), *world.nodes_of("gang", 1)} == {"b0", "b1", "b2"}


def test_preferred_falls_back_to_the_fewest_domains_and_the_tightest_last_one():
    nodes = plan(racks(1, 2, 3, 4, 1), pods(6, 8), topology=PREFERRED)
    assert sorted(nodes) == ["b0", "b1", "d0", "d1", "d2", "d3"]


def test_preferred_uses_nodes_without_the_label_last_and_required_never():
    world = racks(1, 1)
    world.node("unlabelled", gpus=16)
    world.submit("required", pods(2, 8), topology=REQUIRED)
    assert plan(world, pods(3, 8), topology=PREFERRED).keys() >= {"unlabelled"}


def test_a_preferred_topology_applies_within_a_required_one():
    nodes = plan(racks(2, 2, 3, 2), pods(5, 8), topology=TopologyLabels("zone", "rack"))
    assert sorted(nodes) == ["c0", "c1", "c2", "d0", "d1"]


def test_preemption_frees_one_domain_and_not_the_cheapest_nodes():
    world = racks(2, 2)
    for name, node, priority in (("x", "a0", 0), ("top", "a1", 9), ("y", "b0", 1), ("z", "b1", 2)):
        world.running(name, node, gpus=8, priority=priority)
    world.submit("gang", pods(2, 8), priority=5, topology=REQUIRED)
    assert (world.decide(), sorted(world.evicted)) == ([], ["y", "z"])


def test_a_hold_keeps_one_domain_that_could_fit_and_leaves_the_others():
    world = racks(2, 2, 1, holdAfter="0s")
    for node in ("a0", "a1", "b0"):
        world.running(f"on-{node}", node, gpus=4)
    world.submit("big", pods(2, 8), topology=REQUIRED)
    world.submit("later", pods(4, 4))
    world.submit("too much", pods(1, 1))
    assert world.decide() == ["later"]
    assert world.nodes_of("later") == {"a0": 1, "a1": 1, "c0": 2}
    assert world.why("too much").startswith("the free capacity is reserved for big")


def test_without_pins_only_a_required_domain_is_stored():
    world = racks(1, 2, placement="scheduler")
    world.submit("plain", pods(1, 1))
    world.decide()
    assert plan(world, pods(2, 8), topology=REQUIRED) is None
    assert world.status("gang")["placement"]["nodeSelector"] == {"rack": "b"}
    assert "placement" not in world.status("plain")


@pytest.mark.parametrize("fit", ["total", "off"])
def test_no_node_is_planned_unless_fit_is_by_node(fit):
    world = racks(2, fit=fit)
    world.submit("gang", pods(1, 1))
    world.decide()
    assert world.jobs["gang"].stage is Stage.ADMITTED
    assert "placement" not in world.status("gang")


@pytest.mark.parametrize(
    ("gang", "label", "message"),
    [
        (
            pods(3, 8),
            "rack",
            "needs 3 nodes with 8 free nvidia.com/gpu each within one rack; "
            "only 2 nodes have that many in b, which comes closest",
        ),
        (pods(4, 8), "rack", "within one rack, but none is that large (nodes have a, b), so"),
        (pods(2, 8), "rakc", "within one rakc, but no node has that label (nodes have rack"),
    ],
)
def test_the_message_names_the_topology(gang, label, message):
    world = racks(1, 3)
    world.pod("x", "b0", spec(1))
    world.submit("gang", gang, topology=TopologyLabels(label))
    assert world.decide() == []
    assert message in world.why("gang")


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        (
            "h100",
            "needs 1 node with 8 free nvidia.com/gpu, and the nodeSelector type=h100 (nodes have "
            "a100, h100) rules out some nodes; no node has that many among the others",
        ),
        ("H100", "but the nodeSelector type=H100 (nodes have a100, h100) rules out nodes that"),
        ("h\x1b[2J", r"the nodeSelector type='h\x1b[2J' (nodes have"),
    ],
)
def test_the_message_names_the_gpu_type_and_those_that_exist(wanted, message):
    world = World()
    for name in ("a100", "h100"):
        world.node(name, labels={"type": name})
    world.pod("x", "h100", spec(1))
    world.submit("gang", pods(1, 8, nodeSelector={"type": wanted}))
    assert world.decide() == []
    assert message in world.why("gang")


def test_the_message_names_a_resource_that_no_node_has():
    world, limits = racks(1), {"nvidia.com/gpus": 1}
    world.submit("gang", PodSet({"spec": {"containers": [{"resources": {"limits": limits}}]}}, 1))
    world.decide()
    assert world.why("gang") == (
        "needs capacity for 1 pod with 1 nvidia.com/gpus, but no ready node offers nvidia.com/gpus "
        "(nodes have nvidia.com/gpu), so it holds back no other job; no pod fits"
    )


def test_a_launcher_goes_beside_workers_that_take_every_gpu():
    world = racks(2)
    plan(world, pods(2, 8, 1), pods(1, cpus=1))
    assert world.nodes_of("gang", 1) == {"a0": 1}


def test_a_wrong_label_is_not_blamed_on_resources():
    world = racks(1)
    world.submit("gang", pods(1, 1, 1), topology=TopologyLabels("rakc"))
    world.submit("easy", pods(1, 1), topology=TopologyLabels(preferred="rakc"))
    assert world.decide() == ["easy"]
    assert world.why("gang").startswith("needs capacity for 1 pod with 1 nvidia.com/gpu within one")
    assert world.decisions["easy"].warning.startswith("no node has the label rakc")
