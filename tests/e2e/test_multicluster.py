"""A hub and two spokes, each a real control plane, with a relay on the way to each spoke."""

import secrets
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager

import pytest

from controller import Client
from controller.manifests import to_yaml
from controller.testing import Node, Sandbox, eventually
from moorage import manifests
from moorage.settings import Settings
from tests.batch.builders import MANUAL, job, pod, wrapper
from tests.batch.harness import POD, QUEUE, TASK, WRAPPER, Harness, condition, reasons
from tests.batch.pins import bound, pin_of
from tests.batch.test_check_first import named, volume_claim
from tests.batch.test_live_workloads import CLAIM
from tests.batch.test_teams import queue
from tests.relay import relay_to

HUB = {"mode": "dispatcher", "multicluster": True}
SPOKE = {"mode": "runner", "multicluster": True}
PINNED = "appwrapper.mcad.ibm.com/assignedCluster"


def deploy(sandbox, settings):
    """With the rights and the policy that we ship for these settings."""
    objects = manifests.everything(Settings.model_validate(settings))
    sandbox.kubectl("apply", "--server-side", "-f", "-", input=to_yaml(objects))


@pytest.fixture(scope="module")
def sandboxes():
    with ExitStack() as stack:
        hub = stack.enter_context(Sandbox())
        deploy(hub, HUB | {"appWrapper": {"spokes": [{"name": "any", "kubeconfig": "any"}]}})
        spokes = [stack.enter_context(Sandbox([Node("node", gpus=8)])) for _ in range(2)]
        for spoke in spokes:
            deploy(spoke, SPOKE)
        yield {"hub": hub, "east": spokes[0], "west": spokes[1]}


class Clusters:
    hub: Harness
    east: Harness
    west: Harness

    @asynccontextmanager
    async def running(self, spokes=("east", "west")):
        listed = [
            {"name": name, "kubeconfig": str(getattr(self, name).relay.connection.kubeconfig)}
            for name in spokes
        ]
        async with self.hub.manager(HUB | {"appWrapper": {"spokes": listed}}) as manager:
            yield manager

    async def submit(self, name, gpus=8, *, on=None, **options):
        metadata = {"labels": {PINNED: on} if on else {}}
        options = {"pauseTimeInSeconds": 0, "metadata": metadata, **options}
        await self.hub.create(wrapper(name, pod(name, MANUAL, gpus=gpus), **options))

    async def runs(self, name, restarts=None):
        """Where, and only there."""
        where = (await self.hub.reaches(name, "Running/created", restarts=restarts))["status"]
        places = [s for s in ("east", "west") if name in await getattr(self, s).names(POD)]
        assert places == [where["cluster"]]
        return where["cluster"]

    async def is_cut_off(self, name):
        return await self.hub.until(name, lambda found: condition(found, "ClusterDown"))


@pytest.fixture
async def clusters(sandboxes, tmp_path):
    clusters, namespace = Clusters(), f"test-{secrets.token_hex(4)}"
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        for name, sandbox in sandboxes.items():
            sandbox.create_namespace(namespace)
            own = "moorage" if name == "hub" else "moorage-runner"
            account = sandbox.service_account("moorage-system", own)
            h = Harness(sandbox, account, await enter(Client(sandbox.connection)), namespace)
            for kind in (WRAPPER, TASK, QUEUE):
                await h.established(kind)
            stack.push_async_callback(h.clear)
            setattr(clusters, name, h)
            if name != "hub":
                visitor = sandbox.service_account("moorage-system", "moorage-hub")
                h.relay = await enter(relay_to(visitor, tmp_path / name))
                await enter(h.manager(SPOKE))
        yield clusters


async def test_jobs_go_where_there_is_capacity_and_their_status_comes_back(clusters):
    hub = clusters.hub
    async with clusters.running():
        for name in "ab":
            await clusters.submit(name)
        places = {name: await clusters.runs(name) for name in "ab"}
        await clusters.submit("c")
        assert sorted(places.values()) == ["east", "west"]
        message = await hub.waits("c")
        assert "east: needs" in message
        assert "west: needs" in message

        spoke = getattr(clusters, places["b"])
        await spoke.play("b", "Succeeded")
        done = await hub.reaches("b", "Completed")
        assert done["status"]["Succeeded"] == 1
        assert await clusters.runs("c") == places["b"]
        assert await hub.names(POD) == []

        await hub.delete("b")
        await hub.gone("b")
        assert (await spoke.names(WRAPPER), await spoke.names(POD)) == (["c"], ["c"])


async def test_a_requeue_moves_a_job_and_a_failure_leaves_no_copy(clusters):
    async with clusters.running():
        await clusters.submit("a", maxNumRequeuings=1)
        assert await clusters.runs("a") == "east"
        await clusters.east.play("a", "Failed", 1)
        assert await clusters.runs("a", restarts=1) == "west"
        assert await clusters.east.names(WRAPPER) == []
        await clusters.west.play("a", "Failed", 2)
        failed = await clusters.hub.reaches("a", "Failed")
        assert "exited with code 2" in condition(failed, "Failed")["message"]
        assert await clusters.west.names(WRAPPER) == []


async def test_preemption_is_the_last_resort_and_happens_on_one_spoke(clusters):
    hub = clusters.hub
    async with clusters.running() as manager:
        await clusters.submit("low")
        assert await clusters.runs("low") == "east"
        await clusters.submit("middle", priority=1)
        assert await clusters.runs("middle") == "west"
        assert reasons(await hub.get("low")) == []

        await clusters.submit("high", priority=2)
        assert await clusters.runs("high") == "east"
        await hub.waits("low")
        await hub.settle(manager)
        assert (await hub.get("low"))["status"]["restarts"] == 0
        assert reasons(await hub.get("middle")) == []


async def test_a_spoke_that_is_cut_off_gets_no_work_and_is_caught_up_with_later(clusters):
    hub, east = clusters.hub, clusters.east
    async with clusters.running():
        for name in ("ends", "deleted", "fails", "stays"):
            await clusters.submit(name, 1, on="east")
            await clusters.runs(name)
        await hub.admin.patch(await hub.get("fails"), {"metadata": {"labels": None}})
        uid = (await east.get("stays", POD))["metadata"]["uid"]
        east.relay.cut()
        await clusters.is_cut_off("stays")
        await east.play("ends", "Succeeded")
        await east.play("fails", "Failed", 1)
        await east.reaches("fails", "Running/deleted")
        await hub.delete("deleted")
        await clusters.submit("new", 1)
        assert await clusters.runs("new") == "west"

    async with clusters.running() as manager:  # it starts and works with a spoke down
        await clusters.submit("newer", 1)
        await clusters.submit("pinned", 1, on="east")
        assert await clusters.runs("newer") == "west"
        assert "east: is down" in await hub.waits("pinned")
        await hub.settle(manager)
        assert sorted(await clusters.west.names(WRAPPER)) == ["new", "newer"]
        assert "deleted" in await hub.names(WRAPPER)

        east.relay.mend()
        await hub.reaches("ends", "Completed")
        await hub.gone("deleted")
        assert "deleted" not in await east.names(POD)
        assert await clusters.runs("fails", restarts=1) == "west"
        assert await clusters.runs("pinned") == "east"
        await hub.until("stays", lambda found: not condition(found, "ClusterDown"))
        assert (await east.get("stays", POD))["metadata"]["uid"] == uid


async def test_a_spoke_that_leaves_the_settings_frees_its_jobs_and_loses_its_copies_on_its_return(
    clusters,
):
    async with clusters.running():
        await clusters.submit("a")
        assert await clusters.runs("a") == "east"
    async with clusters.running(["west"]):
        await clusters.west.reaches("a", "Running/created", restarts=0)
    async with clusters.running():
        await clusters.east.gone("a")
        assert await clusters.runs("a") == "west"


async def test_a_copy_that_is_deleted_or_refused_requeues_and_a_stranger_is_left_alone(clusters):
    async with clusters.running():
        unrelated = await clusters.east.create(wrapper("taken"))
        await clusters.submit("taken", 1)
        assert await clusters.runs("taken", restarts=1) == "west"
        assert "east refused it" in reasons(await clusters.hub.get("taken"))[0]

        await clusters.submit("a", 1)
        assert await clusters.runs("a") == "east"
        await clusters.east.delete("a")
        assert await clusters.runs("a", restarts=1) == "west"

        await clusters.hub.admin.patch(
            await clusters.hub.get("a"), {"metadata": {"finalizers": None}}
        )
        for name in ("a", "taken"):
            await clusters.hub.delete(name)
            await clusters.west.gone(name)
        assert (await clusters.east.get("taken"))["metadata"]["uid"] == unrelated["metadata"]["uid"]


async def test_jobs_that_come_together_fill_every_spoke_before_any_preempts(clusters):
    async with clusters.running():
        await clusters.submit("low", 4)
        assert await clusters.runs("low") == "east"
    for name in "abc":  # so that one pass sees them all
        await clusters.submit(name, 4, priority=1)
    async with clusters.running() as manager:
        assert sorted([await clusters.runs(name) for name in "abc"]) == ["east", "west", "west"]
        await clusters.hub.settle(manager)
        assert reasons(await clusters.hub.get("low")) == []


async def test_a_copy_that_its_spoke_has_queued_is_not_sent_again(clusters):
    hub, east = clusters.hub, clusters.east
    async with clusters.running() as manager:
        await clusters.submit("a", 1)
        assert await clusters.runs("a") == "east"
        queued = {"status": {"state": "Pending", "step": None}}
        await east.admin.patch(await east.get("a"), queued, subresource="status")
        await clusters.submit("later", 1)  # its status comes by the same watch
        assert await clusters.runs("later") == "east"
        await hub.settle(manager)
        assert (await hub.reaches("a", "Running/created"))["status"]["attempt"] == 1


async def test_on_a_spoke_pods_are_pinned_gates_open_and_only_orphans_are_let_through(clusters):
    def gated(name, **labels):
        gates = [{"name": "moorage.dev/placement"}]
        return pod(
            name, metadata={"labels": {"moorage.dev/run": "x-1", **labels}}, schedulingGates=gates
        )

    east = clusters.east
    await east.create(gated("of-a-task-of-its-own"))
    async with clusters.running(["east"]):
        await clusters.hub.create(wrapper("w", pod("p", gpus=4), job("j", gpus=4)))
        assert list(map(pin_of, await bound(east, 2))) == ["node", "node"]
        found = await clusters.hub.reaches("w", "Running/created")
        await east.create(gated("orphan", **{"appwrapper.mcad.ibm.com": "gone"}))
        await bound(east, 3)
    assert found["status"]["placement"]["podSets"] == [{"nodes": {"node": 1}}] * 2
    assert (await east.get("of-a-task-of-its-own", POD))["spec"]["schedulingGates"]


async def test_a_job_returns_to_its_volume_which_goes_only_with_the_job(clusters):
    hub, items = clusters.hub, (volume_claim("data"), pod("a", MANUAL, gpus=8))
    async with clusters.running():
        await hub.create(wrapper("a", *items, pauseTimeInSeconds=0))
        spoke = getattr(clusters, where := await clusters.runs("a"))
        uid = (await spoke.get("data", CLAIM))["metadata"]["uid"]
        await spoke.play("a", "Failed", exit_code=1)
        assert await clusters.runs("a", restarts=1) == where
        kept = (await spoke.get("data", CLAIM))["metadata"]
        assert (kept["uid"], kept.get("deletionTimestamp")) == (uid, None)
        await hub.delete("a")
        await hub.gone("a")

    async def is_deleted():
        return all(each["metadata"].get("deletionTimestamp") for each in await spoke.list(CLAIM))

    await eventually(is_deleted)


async def test_a_job_goes_to_the_spoke_that_would_take_it(clusters):
    async with clusters.running():
        await clusters.hub.create(wrapper("a", pod("a", MANUAL, serviceAccountName="trainer")))
        assert 'serviceaccount "trainer" not found' in await clusters.hub.waits("a", "Refused")
        await clusters.west.create(named("ServiceAccount", "trainer"))
        assert await clusters.runs("a", restarts=0) == "west"


async def test_a_queue_of_the_hub_counts_use_on_all_spokes_and_its_time_limit_holds(clusters):
    hub = clusters.hub
    await hub.create(queue("team", {"limit": 8}, namespaces=[hub.namespace]))
    async with clusters.running():
        await clusters.submit("first", 6, on="east")
        await clusters.runs("first")
        limited = {"labels": {PINNED: "west"}, "annotations": {"moorage.dev/time-limit": "2s"}}
        await clusters.submit("second", 6, metadata=limited)
        assert "the limit of its Queue team" in await hub.waits("second", "InsufficientQuota")
        await clusters.east.play("first", "Succeeded")
        assert "time limit of 2s" in reasons(await hub.reaches("second", "Failed"))[-1]
        assert await clusters.west.names(POD) == []
