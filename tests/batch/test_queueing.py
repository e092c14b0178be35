"""Who starts and who waits, on the real control plane."""

from controller import Kind
from controller.testing import eventually
from tests.batch.builders import FOREVER, MANUAL, SIM, item, job, pod, runs, wrapper
from tests.batch.harness import EVENT, NODE, POD, WRAPPER, condition, position, reasons, story


def gang(name, gpus, **options):
    return wrapper(name, item(pod(name, MANUAL, gpus=gpus), declared_gpus=gpus), **options)


async def test_priority_decides_and_what_does_not_fit_is_skipped(h):
    for name, gpus, priority in [("low", 4, 1), ("high", 6, 9), ("mid", 4, 5), ("small", 2, 0)]:
        await h.create(gang(name, gpus, priority=priority))
    async with h.manager({"admission": {"preemption": "never"}}):
        await h.reaches("high", "Running/created")
        await h.reaches("small", "Running/created")
        await h.waits("mid")
        await h.waits("low")

        await h.play("high", "Succeeded")
        await h.reaches("mid", "Running/created")
        assert position(await h.get("low")) == "Pending"


async def test_a_strangers_pod_takes_capacity_until_it_ends(h, manager):
    await h.create(pod("stranger", MANUAL, gpus=5, nodeName="node"))
    await h.settle(manager)
    await h.create(gang("w", 4))
    await h.waits("w")
    await h.play("stranger", "Succeeded")
    await h.reaches("w", "Running/created")


async def test_a_cordoned_node_offers_no_capacity(h):
    node = await h.admin.patch(await h.get("node", NODE), {"spec": {"unschedulable": True}})
    async with h.manager():
        await h.create(gang("w", 1))
        await h.waits("w")
        await h.admin.patch(node, {"spec": {"unschedulable": False}})
        await h.reaches("w", "Running/created")


async def test_capacity_that_was_promised_stays_promised_across_a_restart(h):
    unscheduled = pod("first", gpus=8, schedulerName="none")
    async with h.manager():
        await h.create(wrapper("first", item(unscheduled, declared_gpus=8)))
        await h.reaches("first", "Running/created")
    await h.create(gang("second", 1))
    async with h.manager():
        await h.waits("second")
        await h.delete("first")
        await h.reaches("second", "Running/created")
    assert await h.names(POD) == ["second"]


def holder(name, gpus, node):
    return pod(name, MANUAL, gpus=gpus, nodeName=node)


async def test_a_gang_waits_for_a_node_says_why_and_starts_when_one_has_capacity(h, manager):
    await h.add_node("other", gpus=8)
    for node in ("node", "other"):
        await h.create(holder(f"on-{node}", 5, node))
    await h.settle(manager)
    await h.create(wrapper("w", pod("p", gpus=6)))
    assert await h.waits("w") == "needs 1 node with 6 free nvidia.com/gpu; no node has that many"
    assert await h.names(POD) == ["on-node", "on-other"]

    await h.play("on-other", "Succeeded")
    await h.until("p", lambda p: p["spec"].get("nodeName") == "other", POD)


async def test_an_explanation_is_rewritten_only_when_its_cause_changes(h, manager):
    await h.add_node("other", gpus=8)
    await h.create(holder("first", 5, "node"))
    await h.settle(manager)
    await h.create(wrapper("w", job("j", gpus=8, parallelism=2)))
    assert (
        await h.waits("w")
        == "needs 2 nodes with 8 free nvidia.com/gpu each; only 1 node has that many"
    )
    await h.create(holder("second", 5, "other"))
    await h.settle(manager)
    assert len(h.writes()) == 2

    taint = {"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}}
    await h.admin.patch(await h.get("other", NODE), taint)
    await h.until("w", lambda w: "taint repair:NoSchedule" in condition(w, "Pending")["message"])


async def test_a_quota_is_waited_for_and_never_run_into(h, manager):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}}
    await h.create(quota | {"spec": {"hard": {"requests.nvidia.com/gpu": 2}}})
    await h.until("team", lambda q: q["status"].get("used"), Kind("v1", "ResourceQuota"))
    await h.create(wrapper("first", pod("first", MANUAL, gpus=2)))
    await h.reaches("first", "Running/created")
    for name in ("second", "third"):
        await h.create(wrapper(name, pod(name, runs(0), gpus=2)))
    assert "ResourceQuota team" in await h.waits("second", "InsufficientQuota")

    await h.play("first", "Succeeded")
    for name in ("second", "third"):
        await h.reaches(name, "Completed", restarts=0)


async def test_a_preempted_gang_spends_no_restart_and_a_new_manager_preempts_no_other(h):
    stuck = FOREVER | {SIM + "stuck": "true"}
    async with h.manager():
        await h.create(wrapper("spared", pod("spared", gpus=4), priority=1))
        await h.create(wrapper("low", pod("low", stuck, gpus=4), pauseTimeInSeconds=0))
        for name in ("spared", "low"):
            await h.until(name, lambda p: p["status"]["phase"] == "Running", POD)
        await h.create(gang("urgent", 4, priority=5))
        leaving = await h.reaches("low", "Running/deleting")
    assert story(leaving)[-1] == "Dispatcher Running/deleting"
    assert reasons(leaving) == [f"preempted by AppWrapper {h.namespace}/urgent, of priority 5"]
    assert [event["reason"] for event in await h.list(EVENT) if "preempted" in event["note"]] == [
        "Preempted"
    ]

    async with h.manager() as manager:
        await h.settle(manager)
        await h.delete("low", POD, grace_period=0)
        await h.reaches("urgent", "Running/created")
        await h.waits("low")
    assert (await h.get("low"))["status"]["restarts"] == 0
    assert reasons(await h.get("spared")) == []


async def test_a_starving_gang_holds_back_a_later_one_and_remembers_since_when(h):
    await h.create(holder("small", 1, "node"))
    async with h.manager({"admission": {"holdAfter": "0s"}}):
        await h.create(gang("big", 8))
        await h.until("big", lambda w: w.get("status", {}).get("holdTimestamp"))
        await h.create(gang("later", 1, priority=-1))
        assert f"reserved for AppWrapper {h.namespace}/big" in await h.waits("later")
        await h.play("small", "Succeeded")
        assert "holdTimestamp" not in (await h.reaches("big", "Running/created"))["status"]


async def test_without_pins_a_stranded_gang_is_sent_back_and_then_prefers_its_nodes(h):
    """It spreads the two small pods over both nodes, and the large one then has none."""
    await h.add_node("other", gpus=8)
    pods = [pod(name, MANUAL, gpus=gpus) for name, gpus in [("a", 4), ("b", 4), ("large", 8)]]
    for each in pods:
        each["spec"]["containers"][0]["resources"]["limits"] |= {"cpu": 3, "memory": "12Gi"}
    async with h.manager({"admission": {"strandedAfter": "0s", "placement": "scheduler"}}):
        await h.create(wrapper("w", *pods))
        await h.until("w", lambda w: w.get("status", {}).get("attempt") == 2)
        found = await h.reaches("w", "Running/created", restarts=0)
        for name in ("a", "b", "large"):
            await h.until(name, lambda p: p["spec"].get("nodeName"), POD)
    assert (await h.get("w"))["status"]["attempt"] == 2
    assert [reason.partition(":")[0] for reason in reasons(found)] == ["stranded"]


async def test_with_mcads_settings_only_the_declared_sum_counts(h):
    await h.add_node("other", gpus=8)
    for node in ("node", "other"):
        await h.create(holder(f"on-{node}", 5, node))
    async with h.manager({"admission": {"demand": "declared"}}):
        await h.create(gang("six", 6))
        await h.reaches("six", "Running/created")
        await h.create(wrapper("undeclared", pod("p", gpus=8)))
        await h.create(gang("one", 1))
        await h.reaches("undeclared", "Running/created")
        assert await h.waits("one") == "needs 1 nvidia.com/gpu in total; the cluster has 0 free"


async def test_an_edit_of_a_running_job_takes_no_more_capacity_also_after_a_restart(h):
    async with h.manager():
        await h.create(wrapper("w", job("j", gpus=1)))
        larger = wrapper("w", job("j", gpus=1, parallelism=8))["spec"]
        await h.admin.patch(await h.reaches("w", "Running/created"), {"spec": larger})
        await h.create(gang("second", 1))
        await h.reaches("second", "Running/created")
    async with h.manager():
        await h.create(gang("third", 1))
        await h.reaches("third", "Running/created")


async def test_one_victim_is_enough_though_its_requeue_does_not_wait_for_its_pods(h, manager):
    stuck = FOREVER | {SIM + "stuck": "true"}
    for name in ("one", "two"):
        await h.create(wrapper(name, job(name, stuck, gpus=4), forceDeletionTimeInSeconds=0))

    async def both_run():
        return [each["status"]["phase"] for each in await h.list(POD)] == ["Running"] * 2

    async def requeued():
        return [w for w in await h.list(WRAPPER) if position(w) == "Pending" and reasons(w)]

    await eventually(both_run)
    await h.create(gang("urgent", 4, priority=5))
    await eventually(requeued)
    await h.settle(manager)
    assert sum(bool(reasons(each)) for each in await h.list(WRAPPER)) == 1


async def test_a_job_that_could_not_be_created_preempts_no_one(h, manager):
    await h.create(gang("low", 8))
    await h.reaches("low", "Running/created")
    unserved = job("j", gpus=8) | {"apiVersion": "example.com/v1", "kind": "Trainer"}
    await h.create(wrapper("urgent", unserved, priority=5))
    await h.reaches("urgent", "Failed")
    await h.settle(manager)
    assert reasons(await h.get("low")) == []
