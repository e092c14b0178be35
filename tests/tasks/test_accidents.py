"""Drains, the kubelet's passing errors and absent managers, on the real control plane."""

from datetime import UTC, datetime, timedelta

import pytest

from controller import Kind
from controller.testing import eventually
from tests.batch.builders import FOREVER, MANUAL, runs, stand_in_crd
from tests.batch.harness import POD, container_status
from tests.batch.test_check_first import named
from tests.tasks.paper import TASK, in_phase, pod_of, task
from tests.tasks.test_loop import codes

MAIN = {"name": "main", "image": "example/job", "command": ["work"]}
BLOCKS = pytest.mark.parametrize("block", [{}, {"array": {"size": 1}}], ids=["pod", "array"])


async def running_pod(h, other_than):
    async def found():
        running = [p for p in await h.list(POD) if p["status"]["phase"] == "Running"]
        return [p for p in running if p["metadata"]["uid"] not in other_than]

    (pod,) = await eventually(found)
    return pod


@BLOCKS
async def test_drains_spend_no_retry(h, block):
    drained = set()
    async with h.manager({"task": {"systemRetries": 0}}):
        await h.create(task("t", FOREVER, **block))
        for _ in range(2):
            pod = await running_pod(h, drained)
            drained.add(pod["metadata"]["uid"])
            name = {"name": pod["metadata"]["name"]}
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": name}
            await h.admin.create_subresource(pod, "eviction", eviction)
        await running_pod(h, drained)
        status = await in_phase(h, "t", "Running", systemFailures=None, userFailures=None)
    if not block:
        assert codes(status) == ["NodeDrained"] * 2
        assert "from the node node, as by a drain" in status["attempts"][0]["error"]["message"]


async def test_attempts_that_fail_at_once_are_spaced_out(h, manager):
    await h.create(task("t", runs(0, exit_code=1), retries=1000))
    status = await in_phase(h, "t", "Queued", attempt=4, step=None)
    assert (status["earlyFailures"], status["reason"]) == (4, "Requeued")


@pytest.mark.parametrize(
    ("reason", "said"),
    [
        ("CreateContainerConfigError", "failed to sync secret cache: timed out waiting"),
        ("CreateContainerError", "failed to reserve container name"),
    ],
)
async def test_a_passing_error_has_its_grace_counted_from_the_error(h, manager, reason, said):
    await h.create(task("t", MANUAL, container=MAIN))
    name = await pod_of(h, "t")
    ready = {"type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    waiting = container_status({"waiting": {"reason": reason, "message": said}})
    await h.play(name, "Pending", conditions=[ready], containerStatuses=[waiting])
    await h.until("t", lambda found: said in found["status"]["message"], TASK)
    await h.play(name, "Succeeded", exit_code=0)
    await in_phase(h, "t", "Succeeded", attempt=0)


@BLOCKS
async def test_a_success_is_kept_if_its_pod_is_deleted_while_no_manager_runs(h, block):
    async with h.manager() as manager:
        await h.create(task("t", MANUAL, container=MAIN, **block))
        (name,) = await eventually(lambda: h.names(POD))
        await h.play(name, "Running")
        await in_phase(h, "t", "Running")
        await h.settle(manager)
    await h.play(name, "Succeeded", exit_code=0)
    await h.delete(name, POD, grace_period=0)
    async with h.manager():
        await in_phase(h, "t", "Succeeded", systemFailures=None)
        await h.gone(name, POD)


async def test_deleting_a_task_leaves_no_pod_held(h, manager):
    await h.create(task("t", FOREVER))
    name = await pod_of(h, "t")
    await h.delete("t", TASK)
    await h.delete(name, POD, grace_period=0, missing_ok=True)
    await h.gone(name, POD)


async def test_only_its_own_namespace_may_reach_a_dask_scheduler(h, manager):
    await h.install(stand_in_crd("kubernetes.dask.org", "DaskJob", "daskjobs"))
    await h.create(task("t", dask={}))
    (policy,) = await eventually(lambda: h.list(Kind("networking.k8s.io/v1", "NetworkPolicy")))
    (job,) = await h.list(Kind("kubernetes.dask.org/v1", "DaskJob"))
    scheduler = job["spec"]["cluster"]["spec"]["scheduler"]
    labels = job["metadata"]["labels"] | scheduler.get("metadata", {}).get("labels", {})
    assert policy["spec"]["podSelector"]["matchLabels"].items() <= labels.items()
    assert policy["spec"]["ingress"] == [{"from": [{"podSelector": {}}]}]
    assert [each["uid"] for each in policy["metadata"]["ownerReferences"]] == [
        job["metadata"]["uid"]
    ]


async def test_a_long_pull_is_progress_and_a_volume_that_cannot_be_mounted_is_not(h, manager):
    await h.create(task("t", MANUAL, container=MAIN))
    name = await pod_of(h, "t")
    began = (datetime.now(UTC) - timedelta(minutes=20)).strftime("%FT%TZ")
    sandbox = {"type": "PodReadyToStartContainers", "status": "False", "lastTransitionTime": began}
    creating = container_status({"waiting": {"reason": "ContainerCreating"}})
    await h.play(name, "Pending", conditions=[sandbox], containerStatuses=[creating])
    await in_phase(h, "t", "Initializing", attempt=0)

    about = {key: (await h.get(name, POD))["metadata"][key] for key in ("name", "namespace", "uid")}
    said = 'MountVolume.SetUp failed for volume "keys" : secret "kyes" not found'
    report = {"involvedObject": {"kind": "Pod", **about}, "type": "Warning", "message": said}
    times = {"firstTimestamp": "2030-01-01T00:00:00Z", "lastTimestamp": "2030-01-01T00:00:32Z"}
    await h.create(named("Event", "mount", reason="FailedMount", **report, **times))
    error = (await in_phase(h, "t", "Failed", attempt=0))["error"]
    assert (error["code"], error["message"]) == ("FailedMount", f"pod {name}: {said}")


@BLOCKS
async def test_a_success_is_kept_if_only_a_helper_was_left_to_be_drained(h, block):
    containers = [MAIN, {"name": "helper", "image": "example/proxy"}]
    template = {"podTemplate": {"spec": {"containers": containers}}, "primaryContainer": "main"}
    async with h.manager() as manager:
        await h.create(task("t", MANUAL, **template, **block))
        (name,) = await eventually(lambda: h.names(POD))
        await h.play(name, "Running")
        await in_phase(h, "t", "Running")
        await h.settle(manager)
    ended = {"terminated": {"exitCode": 0, "finishedAt": "2020-01-01T00:00:00Z"}}
    states = [container_status(ended), container_status({"running": {}}, "helper")]
    await h.play(name, "Running", containerStatuses=states)
    await h.delete(name, POD)
    async with h.manager():
        await in_phase(h, "t", "Succeeded", attempt=0, systemFailures=None)
