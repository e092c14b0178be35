"""Deletion ends only when things are gone, touches only what is ours, and says what blocks it."""

from controller import Kind
from controller.errors import ServerError
from controller.testing import eventually
from tests.batch.builders import FOREVER, SIM, config_map, item, job, pod, stand_in_crd, wrapper
from tests.batch.harness import CONFIG_MAP, CRD, JOB, POD, condition, position

STUCK = FOREVER | {SIM + "stuck": "true"}
REPORT_AT_ONCE = {"appWrapper": {"reportBlockedDeletionAfter": "0s"}}


async def blocked(h, text):
    await h.until("w", lambda w: text in (condition(w, "DeletionBlocked") or {}).get("message", ""))


async def running_pods(h):
    async def running():
        pods = await h.list(POD)
        return pods and all(p["status"]["phase"] == "Running" for p in pods) and pods

    return await eventually(running)


async def test_nothing_is_left_once_the_appwrapper_is_gone(h, manager):
    await h.create(wrapper("w", job("j", parallelism=2), pod("p"), config_map("c")))
    await h.reaches("w", "Running/created")
    await running_pods(h)
    await h.delete("w")
    await h.gone("w")
    assert await h.names(JOB) == await h.names(POD) == []
    assert "c" not in await h.names(CONFIG_MAP)


async def test_an_appwrapper_that_never_ran_deletes_nothing(h, manager):
    await h.create(config_map("c"))
    await h.create(wrapper("w", item(config_map("c"), declared_gpus=9)))
    await h.waits("w")
    await h.delete("w")
    await h.gone("w")
    assert "c" in await h.names(CONFIG_MAP)
    assert not [write for write in h.writes() if write.verb == "delete"]


async def test_a_stuck_pod_is_named_and_forced_when_its_time_is_up(h):
    async with h.manager(REPORT_AT_ONCE):
        await h.create(wrapper("w", job("j", STUCK)))
        (stuck,) = await running_pods(h)
        await h.delete("w")
        await blocked(h, f"Pod {stuck['metadata']['name']} has not stopped on the node node")

        change = {"spec": {"schedulingSpec": {"requeuing": {"forceDeletionTimeInSeconds": 3}}}}
        await h.admin.patch(await h.get("w"), change)
        await h.gone("w")
    assert await h.names(POD) == []


async def test_with_forcing_off_pods_are_neither_waited_for_nor_forced(h, manager):
    await h.create(wrapper("w", job("j", STUCK), forceDeletionTimeInSeconds=0))
    await running_pods(h)
    await h.delete("w")
    await h.gone("w")
    assert await h.names(JOB) == []
    assert len(await h.names(POD)) == 1


async def test_a_finalizer_in_the_way_is_named_and_never_removed(h):
    held = config_map("c", finalizers=["example.com/hold"])
    async with h.manager() as manager:
        await h.create(wrapper("w", held, timeInSeconds=0, forceDeletionTimeInSeconds=1))
        await blocked(h, "ConfigMap c is held by the finalizer example.com/hold")
        await h.settle(manager)
        assert position(await h.get("w")) == "Running/deleting"

        await h.admin.patch(await h.get("c", CONFIG_MAP), {"metadata": {"finalizers": None}})
        assert condition(await h.reaches("w", "Pending"), "DeletionBlocked") is None
    assert len([write for write in h.writes() if write.verb == "delete"]) == 1


async def test_a_failed_delete_is_reported_and_retried(h, manager):
    await h.create(wrapper("w", config_map("c")))
    await h.reaches("w", "Running/created")

    async def failing(obj, **options):
        raise ServerError("etcd is away", code=500)

    manager.client.delete = failing
    await h.delete("w")
    await blocked(h, "cannot delete ConfigMap c: etcd is away")
    del manager.client.delete
    await h.gone("w")
    assert "c" not in await h.names(CONFIG_MAP)


async def test_a_kind_whose_crd_was_removed_is_gone(h, manager):
    crd = await h.install(stand_in_crd("route.openshift.io", "Route", "routes"))
    route = {"apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": {"name": "r"}}
    await h.create(wrapper("w", route, min_available=-1))
    await h.reaches("w", "Running/created")
    await h.get("r", Kind("route.openshift.io/v1", "Route"))

    await h.admin.delete(crd)
    await h.gone(crd["metadata"]["name"], CRD)
    await h.delete("w")
    await h.gone("w")


async def test_an_object_that_lost_our_labels_is_not_missed_and_is_still_deleted(h, manager):
    await h.create(wrapper("w", config_map("c")))
    await h.reaches("w", "Running/created")
    await h.admin.patch(await h.get("c", CONFIG_MAP), {"metadata": {"labels": None}})
    await h.settle(manager)
    await h.reaches("w", "Running/created", restarts=0)

    await h.delete("w")
    await h.gone("w")
    assert [(w.resource, w.name) for w in h.writes() if w.verb == "delete"] == [("configmaps", "c")]


async def test_an_object_that_an_edited_spec_no_longer_names_is_deleted_too(h, manager):
    await h.create(wrapper("w", pod("old")))
    running = await h.reaches("w", "Running/created")
    await h.admin.patch(running, {"spec": wrapper("w", pod("new"))["spec"]})
    await h.waits("w", "Requeued")
    assert await h.names(POD) == []


async def test_deleting_with_orphan_leaves_the_resources_and_their_pods(h, manager):
    await h.create(wrapper("w", job("j"), forceDeletionTimeInSeconds=1))
    await running_pods(h)
    await h.delete("w", propagation="Orphan")
    await h.gone("w")
    assert await h.names(JOB) == ["j"]
    assert "deletionTimestamp" not in (await running_pods(h))[0]["metadata"]
