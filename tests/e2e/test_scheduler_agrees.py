"""The real scheduler is the judge of our fit, on seeded random nodes and pods."""

import os
import random
from collections import Counter

import pytest

from controller.testing import eventually
from tests.batch.builders import FOREVER, job, pod, wrapper
from tests.batch.harness import POD, WRAPPER, condition, position
from tests.batch.pins import bound, nodes_of, pin_of, planned_node
from tests.batch.test_placement import small_jobs, workers

NODES, ROUNDS = 9, 120
SEEDS = [int(each) for each in os.environ.get("SEED", "1,2,3").split(",")]
HOST, REQUIRED = "kubernetes.io/hostname", "requiredDuringSchedulingIgnoredDuringExecution"
ZONES, APPS = ("a", "b", "c"), ("red", "green", "blue")


def expression(rng):
    return rng.choice(
        [
            {
                "key": "zone",
                "operator": rng.choice(["In", "NotIn"]),
                "values": rng.sample(ZONES, 2),
            },
            {"key": "fast", "operator": rng.choice(["Exists", "DoesNotExist"])},
            {"key": "cores", "operator": rng.choice(["Gt", "Lt"]), "values": ["4"]},
        ]
    )


def pod_term(rng, namespaces=None):
    selector = rng.choice(
        [
            {"matchLabels": {"app": rng.choice(APPS)}},
            {"matchExpressions": [{"key": "app", "operator": "In", "values": rng.sample(APPS, 2)}]},
            {
                "matchExpressions": [
                    {"key": "app", "operator": "NotIn", "values": rng.sample(APPS, 2)}
                ]
            },
        ]
    )
    term = {"labelSelector": selector, "topologyKey": rng.choice([HOST, HOST, "zone"])}
    term |= rng.choice([{}, {}, {"matchLabelKeys": ["tier"]}])
    if namespaces:
        ours = {"namespaceSelector": {"matchLabels": {"test": namespaces[0]}}}
        term |= rng.choice([{}, {}, {"namespaces": namespaces[1:]}, ours])
    return term


def spread(rng):
    policies = {
        "nodeAffinityPolicy": rng.choice(["Honor", "Ignore"]),
        "nodeTaintsPolicy": rng.choice(["Honor", "Ignore"]),
    }
    limits = {"maxSkew": rng.choice([1, 1, 2]), "minDomains": rng.choice([1, 1, 1, 4])}
    return pod_term(rng) | policies | limits | {"whenUnsatisfiable": "DoNotSchedule"}


def random_spec(rng, namespaces):
    def sometimes(chance, **fields):
        return fields if rng.random() < chance else {}

    port = {"containerPort": 80, "hostPort": 8080, "protocol": rng.choice(["TCP", "TCP", "UDP"])}
    size = {"nvidia.com/gpu": rng.choice([0, 0, 1, 2, 4]), **sometimes(0.6, cpu=rng.choice([1, 2]))}
    container = {"name": "main", "image": "example/job", "resources": {"limits": size}}
    terms = [{"matchExpressions": [expression(rng)]} for _ in range(rng.choice([1, 2]))]
    claim = {"claimName": f"in-{rng.choice(ZONES)}"}
    return {
        "containers": [container | sometimes(0.25, ports=[port])],
        "affinity": {
            **sometimes(0.25, nodeAffinity={REQUIRED: {"nodeSelectorTerms": terms}}),
            **sometimes(0.2, podAffinity={REQUIRED: [pod_term(rng, namespaces)]}),
            **sometimes(0.25, podAntiAffinity={REQUIRED: [pod_term(rng, namespaces)]}),
        },
        **sometimes(0.15, nodeSelector={"zone": rng.choice(ZONES)}),
        **sometimes(0.4, tolerations=[{"key": "special", "operator": "Exists"}]),
        **sometimes(0.25, topologySpreadConstraints=[spread(rng)]),
        **sometimes(0.15, runtimeClassName="sandboxed"),
        **sometimes(0.15, volumes=[{"name": "data", "persistentVolumeClaim": claim}]),
    }


async def set_up(h, rng, namespaces):
    def create(kind, name, version="v1", namespace=None, **fields):
        metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
        return h.create({"apiVersion": version, "kind": kind, "metadata": metadata, **fields})

    for number in range(NODES):
        cpus, taints = rng.choice([4, 8]), [{"key": "special", "effect": "NoSchedule"}]
        labels = {"cores": str(cpus), **rng.choice([{}, {"fast": "yes"}])}
        labels |= {"zone": ZONES[number % 3]} if number else {}
        options = {"labels": labels, "taints": taints * (rng.random() < 0.25)}
        await h.add_node(f"n{number}", cpus=cpus, gpus=rng.choice([0, 4, 8]), **options)
    runtime = {
        "overhead": {"podFixed": {"cpu": 1}},
        "scheduling": {"nodeSelector": {"fast": "yes"}},
    }
    await create("RuntimeClass", "sandboxed", "node.k8s.io/v1", handler="vm", **runtime)
    defaults = [{"type": "Container", "defaultRequest": {"cpu": "1500m"}}]
    await create("LimitRange", "defaults", spec={"limits": defaults})
    for namespace in namespaces:
        h.sandbox.kubectl("label", "namespace", namespace, f"test={namespaces[0]}")
        for zone in ZONES:
            name, modes = f"{namespace}-{zone}", {"accessModes": ["ReadWriteMany"]}
            term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}
            volume = {"capacity": {"storage": "1Gi"}, "local": {"path": "/data"}, **modes}
            volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
            await create("PersistentVolume", name, spec=volume)
            claim = {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}, **modes}
            await create("PersistentVolumeClaim", f"in-{zone}", namespace=namespace, spec=claim)
        wait = "wait", "pvc", "--all", "--for=jsonpath={.status.phase}=Bound"
        h.sandbox.kubectl(*wait, "-n", namespace)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", SEEDS)
async def test_it_binds_what_we_pin_and_refuses_what_we_call_unplaceable(cluster, seed):
    h, rng, seen, running = cluster, random.Random(seed), Counter(), []
    namespaces = [h.namespace, f"{h.namespace}-other"]
    h.sandbox.create_namespace(namespaces[1])
    await set_up(h, rng, namespaces)

    async def once(kind, name, namespace, check):
        async def matches():
            found = await h.admin.get(kind, name, namespace=namespace)
            assert check(found), (found["spec"], found.get("status"))
            return found

        return await eventually(matches)

    async def remove(obj):
        await h.admin.delete(obj)
        where = {"name": obj["metadata"]["name"], "namespace": obj["metadata"]["namespace"]}

        async def is_gone():
            return not await h.admin.find(WRAPPER, **where)

        await eventually(is_gone)

    async def all_bound(name, namespace, count):
        pods = await h.admin.list(
            POD, namespace=namespace, labels={"appwrapper.mcad.ibm.com": name}
        )
        assert [bool(each["spec"].get("nodeName")) for each in pods] == [True] * count, pods
        return pods

    # No refusal is answered, so one would leave its pod Pending.
    settings = {"admission": {"holdFor": "0s", "strandedAfter": "1h"}}
    async with h.manager(settings, namespaces) as manager:
        for number in range(ROUNDS):
            name, namespace, count = f"p{number}", rng.choice(namespaces), rng.choice([1, 1, 1, 3])
            spec, where = random_spec(rng, namespaces), {"namespace": namespace}
            labels = {"app": rng.choice(APPS), "tier": rng.choice(["front", "back"])}
            item = pod(name, FOREVER, metadata={"labels": labels} | where, **spec)
            if count > 1:
                item = job(name, pod=spec, parallelism=count, completions=count)
                item["spec"]["template"]["metadata"]["labels"] = labels
            await h.create(wrapper(name, item, metadata=where))
            decided = await once(WRAPPER, name, namespace, position)
            if position(decided) != "Pending":
                pods = await eventually(lambda n=name, ns=namespace, c=count: all_bound(n, ns, c))
                assert all(pin_of(p) in (None, p["spec"]["nodeName"]) for p in pods)
                seen.update("pinned" if pin_of(p) else "preferred" for p in pods)
                running.append(decided)
            else:
                await remove(decided)
            if position(decided) == "Pending" and count == 1:
                await h.create(item)
                direct = await once(POD, name, namespace, lambda p: condition(p, "PodScheduled"))
                verdict = condition(direct, "PodScheduled").get("reason")
                assert verdict == "Unschedulable", (condition(decided, "Pending"), direct["spec"])
                await h.admin.delete(direct)
                seen["refused"] += 1
            if len(running) > NODES * 1.5:
                await remove(running.pop(rng.randrange(len(running))))
                await h.settle(manager)
        for each in running:
            await remove(each)
    for namespace in namespaces:
        h.sandbox.kubectl("delete", "pvc", "--all", "-n", namespace)
    print(dict(seen))
    assert seen["pinned"] > ROUNDS / 3
    assert seen["refused"] > ROUNDS / 10


@pytest.mark.timeout(900)
async def test_on_300_nodes_small_jobs_break_no_more_nodes_than_they_fill(cluster):
    """Above 100 nodes the scheduler scores only a sample, so no preference would do this."""
    for number in range(300):
        await cluster.add_node(f"n{number}", gpus=8)
    async with cluster.manager():
        for count, kind in enumerate(("task", "job", "array"), 1):
            for each in small_jobs(kind, 16):
                await cluster.create(each)
            small = await bound(cluster, 16 * count)
            assert len(set(nodes_of(small))) == 2 * count
        await cluster.create(wrapper("large", workers("large", 294, 8)))

        async def all_bound():
            pods = await cluster.admin.list(POD, namespace=cluster.namespace)
            return sum(p["spec"].get("nodeName", "") == planned_node(p) for p in pods) == 48 + 294

        await eventually(all_bound, timeout=300)
        found = await cluster.reaches("large", "Running/created", restarts=0)
    assert found["status"]["attempt"] == 1
