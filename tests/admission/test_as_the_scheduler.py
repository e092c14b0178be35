"""What the API server adds to a pod, and the rules between pods. See also tests/e2e."""

import pytest

from controller import Key
from reconcilers.admission import Stage, TopologyLabels
from reconcilers.admission.usage import usage_of
from reconcilers.pods import trim
from reconcilers.workloads import pod_sets
from tests.admission.process import finish
from tests.admission.test_packing import plan, racks
from tests.admission.world import pods, spec
from tests.batch.builders import job

HOST, APP = "kubernetes.io/hostname", {"app": "x"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def rule(kind, key, labels=APP, **term):
    term |= {"labelSelector": {"matchLabels": labels}, "topologyKey": key}
    return {"affinity": {kind: {REQUIRED: [term]}}}


def spread(key, **options):
    constraint = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}
    return {
        "topologySpreadConstraints": [
            constraint | {"labelSelector": {"matchLabels": APP}} | options
        ]
    }


def on_port(number, **port):
    return {"containers": [{"ports": [{"hostPort": number, **port}]}]}


def waits(world, *sets, **options):
    world.submit("gang", *sets, **options)
    assert world.decide() == []
    return world.why("gang")


def test_a_limit_ranges_defaults_count_for_as_long_as_it_exists():
    world, key = racks(1), Key("a", "defaults")
    world.quota({"requests.cpu": 2})
    limits = {"spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": "1"}}]}}
    world.send("limit_range", key, limits)
    assert waits(world, pods(4, containers=[{}])).startswith("needs 4 requests.cpu from")
    world.send("limit_range", key, None)
    assert world.decide() == ["gang"]


def test_a_containers_own_limit_goes_before_a_default_request():
    world = racks(1)
    limits = {"spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": "99"}}]}}
    world.send("limit_range", Key("a", "defaults"), limits)
    assert plan(world, pods(1, cpus=1)) == {"a0": 1}


def test_a_runtime_class_adds_its_overhead_selector_and_tolerations():
    world = racks(1)
    taints = [{"key": "vm", "effect": "NoSchedule"}]
    world.node("vm", cpus=8, labels={"vm": "yes"}, taints=taints)
    scheduling = {"nodeSelector": {"vm": "yes"}, "tolerations": [{"operator": "Exists"}]}
    kata = {"metadata": {"name": "kata"}, "overhead": {"podFixed": {"cpu": "1"}}}
    world.send("runtime_class", Key("", "kata"), kata | {"scheduling": scheduling})
    world.submit("eight", pods(8, cpus=1, runtimeClassName="kata"))
    assert plan(world, pods(4, cpus=1, runtimeClassName="kata")) == {"vm": 4}
    assert "8 pods with 2 cpu each, but the RuntimeClass kata's nodeSelector" in world.why("eight")


def test_a_bound_volume_decides_the_node():
    world = racks(1, 1)
    terms = [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["b"]}]}]
    volume = {"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}}
    claim = {"spec": {"volumeName": "v"}, "status": {"phase": "Bound"}}
    mounts = pods(1, 8, volumes=[{"persistentVolumeClaim": {"claimName": "data"}}])
    world.send("volume", Key("", "v"), volume)
    world.send("volume_claim", Key("a", "data"), claim)
    world.submit("first", mounts)
    world.decide()
    assert world.status("first")["placement"]["podSets"] == [{"nodes": {"b0": 1}}]
    assert "the node affinity of the claim data's volume, rack=b" in waits(world, mounts)


@pytest.mark.parametrize(
    ("desired", "actual", "reason", "counted"),
    [(20, 1, "Infeasible", 1), (6, 1, "Deferred", 6), (1, 7, None, 7)],
)
def test_a_resize_in_progress_counts_as_the_scheduler_has_it(desired, actual, reason, counted):
    container = {"name": "c", "resources": {"requests": {"cpu": str(desired)}}}
    status = {
        "conditions": [{"type": "PodResizePending", "reason": reason}] if reason else [],
        "containerStatuses": [{"name": "c", "resources": {"requests": {"cpu": str(actual)}}}],
    }
    pod = {"metadata": {}, "spec": {"nodeName": "n", "containers": [container]}, "status": status}
    assert dict(usage_of(trim(pod)).requests)["cpu"] == counted * 1000


def test_a_gang_with_anti_affinity_needs_a_node_for_each_pod():
    world, apart = racks(4), pods(5, 1, labels=APP, **rule("podAntiAffinity", HOST))
    assert waits(world, apart) == (
        "needs capacity for 5 pods with 1 nvidia.com/gpu each, but the required pod anti-affinity "
        f"(app=x) by {HOST} rules out nodes that could run it, so it holds back no other job; "
        "only 4 pods fit"
    )
    world.node("fifth")
    assert world.decide() == ["gang"]
    assert set(world.nodes_of("gang").values()) == {1}


def test_a_rule_may_select_by_a_label_that_the_controller_adds():
    (apart,) = pod_sets(
        job("j", pod=rule("podAntiAffinity", HOST, {"job-name": "j"}), parallelism=2)
    )
    assert plan(racks(2), apart) == {"a0": 1, "a1": 1}


@pytest.mark.parametrize(
    ("term", "node"),
    [
        ({}, "a0"),
        ({"namespaces": ["a"]}, "b0"),
        ({"namespaceSelector": {}}, "b0"),
        ({"namespaceSelector": {"matchLabels": {"team": "red"}}}, "b0"),
        ({"namespaceSelector": {"matchLabels": {"team": "blue"}}}, "a0"),
    ],
)
def test_another_pods_anti_affinity_counts_in_the_namespaces_that_it_names(term, node):
    world = racks(2, 1)
    world.send("namespace", Key("", "a"), {"metadata": {"labels": {"team": "red"}}})
    world.pod("x", "a1", spec(**rule("podAntiAffinity", "rack", **term)), namespace="other")
    assert plan(world, pods(1, 1, labels=APP)) == {node: 1}


def test_promised_pods_count_for_anti_affinity_and_so_does_the_leaving_of_a_victim():
    world, alone = racks(1), pods(1, 1, labels=APP, **rule("podAntiAffinity", HOST))
    world.submit("first", alone)
    world.submit("second", alone)
    assert (world.decide(), world.decide()) == (["first"], [])
    world.submit("urgent", alone, priority=1)
    assert (world.decide(), world.evicted) == ([], ["first"])


def test_affinity_follows_a_pod_also_on_a_cordoned_node():
    world, near = racks(1, 2), pods(1, 1, **rule("podAffinity", "rack"))
    assert "the required pod affinity (app=x) by rack" in waits(world, near)
    cordoned = world.latest()["node", Key("", "b0")] | {"spec": {"unschedulable": True}}
    world.send("node", Key("", "b0"), cordoned)
    world.pod("x", "b0", spec(), labels=APP)
    assert world.decide() == ["gang"]
    assert world.nodes_of("gang") == {"b1": 1}


def test_a_gang_with_affinity_to_itself_starts_in_a_domain_that_holds_all_of_it():
    together = pods(2, 8, labels=APP, **rule("podAffinity", "rack"))
    assert plan(racks(1, 2), together) == {"b0": 1, "b1": 1}


def test_spread_counts_the_pods_that_are_there():
    world = racks(1, 1, 1)
    for name in "xy":
        world.pod(name, "a0", spec(), labels=APP)
    assert plan(world, pods(4, 1, labels=APP, **spread("rack"))) == {"b0": 2, "c0": 2}


def test_a_full_domain_holds_up_a_spread_in_the_others():
    world = racks(1, 1)
    world.pod("x", "a0", spec(8))
    message = waits(world, pods(2, 1, labels=APP, **spread("rack")))
    assert "the topology spread constraint (app=x) by rack rules out some nodes" in message


@pytest.mark.parametrize(
    ("theirs", "ours", "node"),
    [
        (on_port(80), on_port(80), "a1"),
        (on_port(80), on_port(81), "a0"),
        (on_port(80), on_port(80, protocol="UDP"), "a0"),
        (on_port(80, hostIP="10.0.0.1"), on_port(80, hostIP="10.0.0.2"), "a0"),
        (on_port(80, hostIP="10.0.0.1"), on_port(80), "a1"),
        (on_port(80), on_port(0, containerPort=80) | {"hostNetwork": True}, "a1"),
    ],
)
def test_a_host_port_is_taken_once(theirs, ours, node):
    world = racks(2)
    world.pod("x", "a0", theirs)
    assert plan(world, pods(1, **ours)) == {node: 1}


def test_labels_tell_gangs_apart_only_while_some_rule_asks_about_them():
    world = racks(1)
    for name in "xyz":
        world.submit(name, pods(1, 9, labels={"app": name}))
    world.decide()
    assert len(world.queue.state.waiting) == 1
    world.pod("shy", "a0", spec(**rule("podAntiAffinity", HOST)))
    world.decide()
    assert len(world.queue.state.waiting) == 3
    world.update("x", stage=Stage.ADMITTED)
    for kind, key in {event[:2] for event in world.history}:
        world.send(kind, key, None)
    finish(world.queue.cycle(world.now))
    assert world.is_empty()


def workload(kind, replicas, pod_spec, **fields):
    template = {"metadata": {"labels": APP}, "spec": pod_spec}
    written = {"replicas": replicas, "template": template, **fields}
    return pod_sets(
        {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "db"}, "spec": written}
    )


def test_spread_holds_for_the_pods_as_they_really_are_although_a_pin_hides_it():
    world = racks(2)
    assert plan(world, pods(2, 1)) == {"a0": 2}
    for name in "xy":
        world.gated(name, spec(1, **spread(HOST)), of="gang", labels=APP)
    world.decide()
    assert world.open_gates() == {"x": "a0", "y": "a1"}


def test_spread_by_a_deployments_hash_is_seen_at_admission():
    by_hash = spread(HOST, labelSelector={}, matchLabelKeys=["pod-template-hash"])
    assert plan(racks(2), *workload("Deployment", 2, spec(1, **by_hash))) == {"a0": 1, "a1": 1}


def test_a_stateful_sets_pods_go_to_the_volumes_that_they_had():
    world = racks(2, 2)
    for ordinal, node in enumerate(("b1", "b0")):
        terms = [{"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}]
        volume = {"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}}
        claim = {"spec": {"volumeName": node}, "status": {"phase": "Bound"}}
        world.send("volume", Key("", node), volume)
        world.send("volume_claim", Key("a", f"data-db-{ordinal}"), claim)
    claims = [{"metadata": {"name": "data"}}]
    sets = workload("StatefulSet", 2, spec(8), volumeClaimTemplates=claims)
    assert plan(world, *sets, topology=TopologyLabels("rack")) == {"b0": 1, "b1": 1}
    mounts = [{"persistentVolumeClaim": {"claimName": "data-db-0"}}]
    world.gated(
        "db-0", spec(8, volumes=mounts), of="gang", labels={"apps.kubernetes.io/pod-index": "0"}
    )
    world.submit("later", pods(3, 8))
    assert (world.decide(), world.open_gates()) == ([], {"db-0": "b1"})


def test_affinity_to_a_pod_that_a_controller_will_name_waits_for_it_at_the_gate():
    world = racks(2)
    name = {"statefulset.kubernetes.io/pod-name": "db-0"}
    near = rule("podAffinity", HOST, name)
    plan(world, pods(1, 1, **near), *workload("StatefulSet", 1, spec(1)))
    world.gated("client", spec(1, **near), of="gang")
    world.now += 60
    assert (world.decide(), world.evicted, world.open_gates()) == ([], [], {})
    assert "the required pod affinity" in world.told("client").cause
    world.pod("db-0", "a1", spec(1), of="gang", number=1, labels=name)
    assert (world.decide(), world.open_gates()) == ([], {"client": "a1"})
