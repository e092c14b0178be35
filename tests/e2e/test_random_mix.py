"""300 seeded gangs on the real scheduler, alone and with strangers that race them for nodes."""

import os
import random
from collections import Counter
from contextlib import suppress

import anyio
import pytest

from controller import Controller, Key, Manager, Watch
from controller.errors import NotFound
from controller.testing import eventually
from tests.batch.builders import job, pod, runs, wrapper
from tests.batch.harness import EVENT, POD, WRAPPER, condition, position, reasons

GANGS, SEED = 300, int(os.environ.get("SEED", "1"))
RUN_FOR = "sandbox.moorage.dev/run-for"
TAINT = {"key": "reserved", "effect": "NoSchedule"}
ZONES = {"a": 4, "b": 2, "reserved": 2}  # nodes of 8 GPUs
STRANGERS = 200
QUOTA = 12  # GPUs, for the second namespace


def random_gang(rng, name, limited):
    """An AppWrapper, and how it must end. Each is small enough for its zone, or plainly is not."""
    zone = rng.choice([None, None, "a", "b", "reserved"])
    spec = {"nodeSelector": {"zone": zone}} if zone else {}
    if zone == "reserved" or rng.random() < 0.1:
        spec["tolerations"] = [{"key": "reserved", "operator": "Exists"}]
    sizes = rng.choice(
        [
            [1],
            [2],
            [8],
            [1] * 4,
            [3] * 2,
            [4] * 3,
            [8] * 2,
            [5] * 2,
            [4, 4, 8],
            [2, 2, 6],
            [3, 3, 5, 5],
        ]
    )
    fate, failing = rng.random(), False
    if fate < 0.02:
        sizes, end = [9], "Pending"
    elif fate < 0.04:
        spec, end = {"nodeSelector": {"zone": "reserved"}}, "Pending"
    elif limited and sum(sizes) > QUOTA:
        end = "Pending"
    else:
        failing = fate < 0.14
        end = "Failed" if failing else "Completed"
    seconds = round(rng.uniform(0.5, 2.5), 1)
    if len(set(sizes)) == 1 and rng.random() < 0.6:
        count = {"parallelism": len(sizes), "completions": len(sizes)}
        items = [job(name, runs(seconds, int(failing)), gpus=sizes[0], pod=spec, **count)]
    else:
        items = [
            pod(f"{name}-{index}", runs(seconds, int(failing and index == 0)), gpus=gpus, **spec)
            for index, gpus in enumerate(sizes)
        ]
    options = {"priority": rng.choice([0, 0, 0, 1, 5]), "min_available": len(sizes)}
    return wrapper(name, *items, **options, maxNumRequeuings=1, pauseTimeInSeconds=0), end


def as_a_gang(obj):
    """Its pods run until all have a node, as the ranks of a real job wait for each other. So a gang
    that stayed half scheduled would never end."""
    seconds = None
    for item in obj["spec"]["resources"]["GenericItems"]:
        template = item["generictemplate"]
        annotations = template["spec"].get("template", template)["metadata"]["annotations"]
        seconds, annotations[RUN_FOR] = annotations[RUN_FOR], "forever"
    return seconds


async def race(cluster):
    """Strangers that the scheduler spreads, each of which takes some GPUs for a few seconds."""
    rng = random.Random(SEED)
    for number in range(STRANGERS):
        stranger = pod(f"stranger-{number}", runs(rng.uniform(2, 5)), gpus=rng.choice([1, 2, 4]))
        await cluster.create(stranger)
        await anyio.sleep(0.5)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("has_strangers", [False, True])
async def test_every_gang_that_can_fit_ends_and_none_stays_half_scheduled(cluster, has_strangers):
    rng, limited = random.Random(SEED), f"{cluster.namespace}-limited"
    cluster.sandbox.create_namespace(limited)
    for zone, count in ZONES.items():
        for index in range(count):
            taints = [TAINT] if zone == "reserved" else []
            await cluster.add_node(f"{zone}-{index}", gpus=8, labels={"zone": zone}, taints=taints)
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "q", "namespace": limited},
    }
    await cluster.create(quota | {"spec": {"hard": {"requests.nvidia.com/gpu": QUOTA}}})
    namespaces, expected, plans = [cluster.namespace, limited], {}, {}

    async def rendezvous(obj, ctx):
        labels = obj["metadata"].get("labels", {})
        if (run := labels.get("moorage.dev/run")) and obj["metadata"]["annotations"][
            RUN_FOR
        ] == "forever":
            size, seconds = plans[labels["appwrapper.mcad.ibm.com"]]
            peers = await ctx.client.list(POD, index=("run", run))
            if sum(bool(peer["spec"].get("nodeName")) for peer in peers) >= size:
                with suppress(NotFound):
                    await ctx.client.patch(obj, {"metadata": {"annotations": {RUN_FOR: seconds}}})

    def run_of(obj):
        return [obj["metadata"].get("labels", {}).get("moorage.dev/run", "")]

    def peers_of(obj):
        return map(Key.of, pods.peek(index=("run", run_of(obj)[0])))

    ranks = Manager("ranks", connection=cluster.sandbox.connection, namespaces=namespaces)
    pods, wrappers = ranks.watch(POD), ranks.watch(WRAPPER)
    pods.add_index("run", run_of)
    ranks.add(Controller(POD, rendezvous, watches=[Watch(POD, peers_of)], workers=8))

    def all_have_ended():
        found = {w["metadata"]["name"]: position(w) for w in wrappers.peek()}
        assert {name: at for name, at in found.items() if at != expected[name]} == {}
        return len(found) == GANGS

    settings = {"admission": {"strandedAfter": "2s", "holdAfter": "30s"}}
    async with (
        cluster.manager(settings, namespaces),
        ranks.running(),
        anyio.create_task_group() as tasks,
    ):
        if has_strangers:
            tasks.start_soon(race, cluster)
        for number in range(GANGS):
            name, namespace = (
                f"gang-{number}",
                limited if rng.random() < 0.25 else cluster.namespace,
            )
            obj, expected[name] = random_gang(rng, name, namespace == limited)
            obj["metadata"]["namespace"] = namespace
            plans[name] = obj["spec"]["schedulingSpec"]["minAvailable"], as_a_gang(obj)
            await cluster.create(obj)
        await eventually(all_have_ended, timeout=900)

    found = wrappers.peek()
    events = [
        e for namespace in namespaces for e in await cluster.admin.list(EVENT, namespace=namespace)
    ]
    told = [
        (e["regarding"]["name"], e["reason"], e["note"])
        for e in events
        if e["regarding"]["kind"] == "AppWrapper"
    ]
    print([each for each in told if each[1] == "CreateDelayed"])
    for each in found:
        name, status = each["metadata"]["name"], each["status"]
        assert status["restarts"] == (expected[name] == "Failed"), [t for t in told if t[0] == name]
        if expected[name] == "Pending":
            assert "attempt" not in status, name
            pending = condition(each, "Pending")
            is_quota = pending["reason"] == "InsufficientQuota"
            why = f"allows only {QUOTA} in total" if is_quota else "holds back no other job"
            assert why in pending["message"], name
    assert {p["status"]["phase"] for p in pods.peek() if run_of(p)[0]} == {"Succeeded"}
    causes = Counter(reason.split()[0].rstrip(":") for each in found for reason in reasons(each))
    print(dict(Counter(expected.values())), {c: causes[c] for c in ("preempted", "stranded")})
    assert bool(causes["stranded"]) == has_strangers
