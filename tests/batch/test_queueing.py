"""Who starts and who waits, on the real control plane."""

from tests.batch.builders import MANUAL, item, pod, wrapper
from tests.batch.harness import NODE, POD, position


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


async def test_a_strangers_pod_takes_room_until_it_ends(h, manager):
    await h.create(pod("stranger", MANUAL, gpus=5, nodeName="node"))
    await h.settle(manager)
    await h.create(gang("w", 4))
    await h.waits("w")
    await h.play("stranger", "Succeeded")
    await h.reaches("w", "Running/created")


async def test_a_cordoned_node_offers_no_room(h):
    node = await h.admin.patch(await h.get("node", NODE), {"spec": {"unschedulable": True}})
    async with h.manager():
        await h.create(gang("w", 1))
        await h.waits("w")
        await h.admin.patch(node, {"spec": {"unschedulable": False}})
        await h.reaches("w", "Running/created")


async def test_room_that_was_promised_stays_promised_across_a_restart(h):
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
