"""Capacity is kept for a job only while a pod of it runs, or until a deadline."""

import pytest

from reconcilers.admission import Replace, Stage
from reconcilers.workloads import PodSet
from tests.admission.test_properties import Story
from tests.admission.world import pods, spec, two_nodes

IDLE_TIMEOUT_S = 300


class TroubledStory(Story):
    """Its pods may also never appear, be refused, or be overlooked by the scheduler."""

    def bind(self, name):
        member = self.members[name]
        fate = self.pick("runs", "runs", "never made", "refused", "overlooked")
        if fate == "runs":
            super().bind(name)
        elif fate != "never made":
            namespace = self.world.jobs[member.gang].id.namespace
            ours = {"of": member.gang, "number": member.number, "namespace": namespace}
            pod_spec = spec(member.gpus, member.cpus)
            self.world.pod(name, "", pod_spec, is_refused=fate == "refused", **ours)

    def decide(self, *, binds=True):
        world = self.world
        admitted = world.decide()
        for key, decision in world.pod_decisions.items():
            if isinstance(decision, Replace):
                world.remove_pod(key.name, key.namespace)
        binds = binds and self.pick(True, True, False)
        for name, node in world.open_gates(refuse=not binds).items():
            self.members[name].node = node if binds else None
        for gang in world.evicted:
            self.end(gang)
        return admitted


@pytest.mark.parametrize("placement", ["pinned", "scheduler"])
def test_no_state_keeps_capacity_without_a_running_pod_or_a_deadline(placement):
    kept = 0
    for seed in range(60):
        story = TroubledStory(seed, placement=placement, idleTimeout=f"{IDLE_TIMEOUT_S}s")
        world = story.play(story.pick(5, 15, 30))
        running = {member.gang for member in story.members.values() if member.node}
        for gang in running | set(story.gangs(Stage.WAITING)):
            story.end(gang)
        if story.pick(False, True):
            world.restart()
        whole_nodes = (pods(1, gpus, cpus) for gpus, cpus, _ in story.nodes.values())
        world.submit("everything", *whole_nodes, priority=-1)
        began = world.now
        for _ in range(50):
            changes = len(world.history)
            if "everything" in story.decide(binds=False):
                break
            if len(world.history) == changes:
                assert world.deadline, seed
                world.now = max(world.now, world.deadline)
        assert world.jobs["everything"].stage is Stage.ADMITTED, seed
        assert world.now - began <= 2 * IDLE_TIMEOUT_S, seed
        kept += world.now > began
    assert kept > 20


def test_a_pod_that_comes_after_its_capacity_has_lapsed_waits_at_its_gate():
    world = two_nodes()
    world.submit("slow", pods(2, 8))
    world.submit("next", pods(2, 8))
    assert world.decide() == ["slow"]
    assert (world.decide(), world.deadline) == ([], world.now + IDLE_TIMEOUT_S)
    world.now = world.deadline
    assert world.decide() == ["next"]
    world.gated("slow-0", spec(8), of="slow")
    world.decide()
    assert world.open_gates() == {}


def stage(number, count, gpus):
    return PodSet({"spec": spec(gpus)}, count, stage=number)


def test_stages_count_at_their_peak_and_the_later_one_is_kept_its_nodes():
    world = two_nodes()
    world.submit("stages", stage(0, 1, 4), stage(1, 2, 6))
    world.submit("too-large", pods(1, 3))
    world.submit("small", pods(2, 2))
    assert world.decide() == ["stages", "small"]
    world.gated("first", spec(4), of="stages")
    world.decide()
    (node,) = world.open_gates().values()
    world.restart()
    assert world.decide() == []

    world.pod("first", node, spec(4), of="stages", phase="Succeeded")
    for name in ("second", "third"):
        world.gated(name, spec(6), of="stages", number=1)
    assert world.decide() == []
    assert sorted(world.open_gates().values()) == ["n1", "n2"]
