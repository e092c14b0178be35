"""The dispatcher and the runner as processes of their own, on one cluster or by a hand-off."""

import json

from controller import Kind
from controller.testing import eventually
from reconcilers.api.appwrapper import DISPATCHER_FINALIZER, RUNNER_FINALIZER, SERIALIZED_STATUS
from tests.batch.builders import MANUAL, pod, wrapper
from tests.batch.harness import CLUSTER_INFO, EVENT, POD, story

DISPATCHER, RUNNER = {"mode": "dispatcher"}, {"mode": "runner"}
ELECTING = {"leaderElect": True, "leaderElectionNamespace": "moorage-system"}
ASSIGNED = "appwrapper.mcad.ibm.com/assignedCluster"


def watched(manager):
    samples = (s for family in manager.registry.collect() for s in family.samples)
    return {s.labels["kind"] for s in samples if s.name == "moorage_informer_up"}


async def test_each_half_does_its_own_steps_under_its_own_lease(h):
    async with h.manager(DISPATCHER | ELECTING) as dispatcher:
        await h.create(wrapper("a", pod("a", MANUAL, gpus=8), pauseTimeInSeconds=0))
        await h.reaches("a", "Running/accepting")
        assert await h.names(POD) == []
        async with h.manager(RUNNER | ELECTING) as runner:
            await h.reaches("a", "Running/created")
            assert (dispatcher.is_leader, runner.is_leader) == (True, True)
            assert watched(dispatcher).isdisjoint({"Service", "Deployment"})
            jobs = {str(each.scope.labels) for each in dispatcher._cache if each.kind.name == "Job"}
            assert jobs == {"moorage.dev/queued=true", "moorage.dev/run"}  # the latter for pytorch
            assert watched(runner).isdisjoint({"Node", "ResourceQuota", "Task", "ClusterInfo"})

            await h.create(wrapper("urgent", pod("urgent", MANUAL, gpus=8), priority=1))
            await h.reaches("urgent", "Running/created")
            await h.play("urgent", "Succeeded")
            again = await h.reaches("a", "Running/created", restarts=0)
        await h.delete("a")
        await h.settle(dispatcher)
        assert len((await h.get("a"))["metadata"]["finalizers"]) == 2
    async with h.manager(RUNNER):
        await h.until("a", lambda w: w["metadata"]["finalizers"] == [DISPATCHER_FINALIZER])
        assert await h.names(POD) == ["urgent"]
    async with h.manager(DISPATCHER):
        await h.gone("a")
    attempt = [
        "Dispatcher Pending",
        "Dispatcher Running/dispatching",
        "Dispatcher Running/accepting",
        "Runner Running/creating",
        "Runner Running/created",
    ]
    leaving = ["Dispatcher Running/deleting", "Runner Running/deleted"]
    assert story(again) == attempt + leaving + attempt
    leases = await h.admin.list(Kind("coordination.k8s.io/v1", "Lease"), namespace="moorage-system")
    names = {lease["metadata"]["name"] for lease in leases}
    assert names == {"f933c2fb.codeflare.dev", "a69497ab.codeflare.dev"}


async def test_with_no_spokes_a_hub_admits_by_cluster_info_and_leaves_the_copying_to_others(h):
    def job(name, cluster):
        labels = {ASSIGNED: cluster} if cluster else {}
        return wrapper(name, pod(name, MANUAL, gpus=2), metadata={"labels": labels})

    info = {"apiVersion": CLUSTER_INFO.api_version, "kind": "ClusterInfo"}
    info = await h.create(info | {"metadata": {"name": "edge"}})
    room = {"status": {"capacity": {"nvidia.com/gpu": "3"}}}
    await h.admin.patch(info, room, subresource="status")
    async with h.manager(DISPATCHER | {"multicluster": True}):
        await h.create(job("a", "edge"))
        sent = await h.reaches("a", "Running/accepting")
        for name, cluster in (("b", "edge"), ("c", "mars"), ("d", None)):
            await h.create(job(name, cluster))
        assert "edge: needs 2 nvidia.com/gpu" in await h.waits("b")
        assert await h.waits("c") == "there is no cluster 'mars'; the clusters are: edge"
        assert f"it needs the label {ASSIGNED}" in await h.waits("d")

        mirrored = {"status": {"state": "Failed", "step": "deleted"}}
        await h.admin.patch(sent, mirrored, subresource="status")
        assert "annotations" not in (await h.reaches("a", "Failed"))["metadata"]
        await h.reaches("b", "Running/accepting")
        for name in "abcd":
            await h.delete(name)
            await h.gone(name)
    await h.admin.delete(info)
    assert sent["metadata"]["finalizers"] == [DISPATCHER_FINALIZER]
    handed = json.loads(sent["metadata"]["annotations"][SERIALIZED_STATUS])
    assert (handed["state"], handed["step"]) == ("Running", "dispatching")


async def test_a_spoke_restores_a_hand_off_of_mcads_and_refuses_any_other_state(h):
    def copy(name, text):
        metadata = {"annotations": {SERIALIZED_STATUS: text}}
        return wrapper(name, pod(name, MANUAL), metadata=metadata)

    async def refusals():
        notes = [each["note"] for each in await h.list(EVENT) if each["reason"] == "BadHandOff"]
        return len(notes) == 2 and " ".join(notes)

    status = {"state": "Running", "step": "dispatching", "restarts": 3, "dispatchTimestamp": None}
    async with h.manager(RUNNER | {"multicluster": True}):
        await h.create(copy("good", json.dumps(status)))
        await h.create(copy("early", json.dumps({"state": "Pending"})))
        await h.create(copy("torn", "{"))
        good = await h.reaches("good", "Running/created", restarts=3)
        told = await eventually(refusals)
    assert good["metadata"]["finalizers"] == [RUNNER_FINALIZER]
    assert "is Pending/" in told
    assert "is not a status" in told
    assert await h.names(POD) == ["good"]
    assert "finalizers" not in (await h.get("early"))["metadata"]
