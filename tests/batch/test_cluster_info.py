"""The capacity that a ClusterInfo reports."""

from tests.batch.builders import GPU, pod, wrapper
from tests.batch.harness import CLUSTER_INFO, POD

AT_ONCE = {"appWrapper": {"clusterInfoInterval": "0s"}}
INFO = {"apiVersion": "workload.codeflare.dev/v1beta1", "kind": "ClusterInfo"}


async def reports(h, gpus):
    def matches(info):
        return info.get("status", {}).get("capacity", {}).get(GPU) == gpus

    return await h.until("self", matches, CLUSTER_INFO)


async def test_capacity_is_what_usable_nodes_offer_less_the_pods_of_others(h):
    async with h.manager(AT_ONCE):
        await h.create(INFO | {"metadata": {"name": "self"}})
        capacity = (await reports(h, "8"))["status"]["capacity"]
        assert (capacity["cpu"], capacity["memory"]) == ("8", "32Gi")

        await h.create(wrapper("w", pod("ours", gpus=2)))
        await h.until("ours", lambda found: found["spec"].get("nodeName"), POD)
        await h.create(pod("stranger", gpus=3))
        await reports(h, "5")
        spare = await h.add_node("spare", gpus=4)
        await reports(h, "9")
        await h.admin.patch(spare, {"spec": {"unschedulable": True}})
        await reports(h, "5")
        await h.delete("stranger", POD, grace_period=0)
        await reports(h, "8")


async def test_an_unchanged_capacity_is_written_once_even_across_a_restart(h):
    await h.create(INFO | {"metadata": {"name": "self"}})
    for _ in range(2):
        async with h.manager(AT_ONCE) as manager:
            await reports(h, "8")
            await h.settle(manager)
    assert len(h.writes()) == 1


async def test_changes_within_the_interval_wait_for_its_end(h):
    async with h.manager({"appWrapper": {"clusterInfoInterval": "1h"}}) as manager:
        await h.create(INFO | {"metadata": {"name": "self"}})
        first = await reports(h, "8")
        await h.create(pod("stranger", gpus=3, nodeName="node"))
        await h.settle(manager)
        assert await h.get("self", CLUSTER_INFO) == first
