"""Capacity and verdicts follow a wrapped workload as it is now, on the real control plane."""

import sys

import anyio
import pytest

from controller import Kind
from controller.errors import Invalid
from controller.testing import eventually
from tests.batch.builders import FOREVER, MANUAL, job, pod, runs, stand_in_crd, wrapper
from tests.batch.harness import JOB, NODE, POD, condition, position, reasons
from tests.batch.test_check_first import ALL_GPUS, volume_claim
from tests.batch.test_recovery import RAY_JOB, annotated
from tests.tasks.paper import in_phase, task

CLAIM = Kind("v1", "PersistentVolumeClaim")
INDEX = "batch.kubernetes.io/job-completion-index"


def indexed(name, size, gpus, **spec):
    shape = {"completionMode": "Indexed", "completions": size, "parallelism": size}
    return job(name, MANUAL, gpus=gpus, **shape, **spec)


async def run_all(h, size):
    """Returns the names of the Job's pods, by index."""

    async def all_there():
        found = await h.list(POD)
        return len(found) == size and found

    pods = await eventually(all_there)
    names = {int(p["metadata"]["labels"][INDEX]): p["metadata"]["name"] for p in pods}
    for name in names.values():
        await h.play(name, "Running")
    return names


async def test_indexes_that_have_failed_for_good_keep_no_capacity(h):
    shards = indexed("shards", 4, 2, backoffLimitPerIndex=0, backoffLimit=9)
    async with h.manager({"appWrapper": {"podCountInterval": "0s"}}):
        await h.create(wrapper("shards", shards))
        names = await run_all(h, 4)
        await h.create(wrapper("follower", pod("follower", gpus=6)))
        await h.waits("follower")
        for index in (1, 2, 3):
            await h.play(names[index], "Failed", exit_code=1)
        await h.reaches("follower", "Running/created")
        await h.reaches("shards", "Running/created", restarts=0)


@pytest.mark.parametrize("min_available", [2, None])
async def test_a_pod_that_has_succeeded_may_be_removed(h, manager, min_available):
    halves = indexed("halves", 2, 4)
    await h.create(wrapper("w", halves, min_available=min_available))
    names = await run_all(h, 2)
    await h.settle(manager)
    await h.play(names[0], "Succeeded", exit_code=0)
    await h.until("halves", lambda found: found["status"].get("succeeded"), JOB)
    await h.delete(names[0], POD)
    await h.gone(names[0], POD)
    await h.settle(manager)
    assert condition(await h.get("w"), "Healing") is None
    await h.play(names[1], "Succeeded", exit_code=0)
    assert reasons(await h.reaches("w", "Completed", restarts=0)) == []


async def test_stages_that_never_overlap_count_at_their_peak(h, manager):
    await h.install(stand_in_crd("jobset.x-k8s.io", "JobSet", "jobsets", "v1alpha2"))
    train = {"name": "train", "replicas": 2, "template": {"spec": job("j", gpus=4)["spec"]}}
    score = train | {"name": "score", "dependsOn": [{"name": "train", "status": "Complete"}]}
    stages = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}
    stages |= {"metadata": {"name": "stages"}, "spec": {"replicatedJobs": [train, score]}}
    await h.create(wrapper("w", stages))
    await h.reaches("w", "Running/created")
    await h.create(wrapper("next", pod("next", gpus=1)))
    await h.waits("next")


async def test_a_ray_job_on_an_existing_cluster_needs_no_pod(h, manager):
    await h.install(stand_in_crd("ray.io", "RayJob", "rayjobs"))
    guest = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "guest"}}
    guest["spec"] = {"entrypoint": "work", "clusterSelector": {"ray.io/cluster": "shared"}}
    await h.create(wrapper("w", guest, timeInSeconds=0))
    await h.reaches("w", "Running/created")
    for deployment, program in (("Running", "RUNNING"), ("Complete", "SUCCEEDED")):
        await h.settle(manager)
        status = {"jobDeploymentStatus": deployment, "jobStatus": program}
        await h.admin.patch(await h.get("guest", RAY_JOB), {"status": status})
    assert reasons(await h.reaches("w", "Completed", restarts=0)) == []


async def test_a_gang_that_loses_a_node_is_requeued_whole_and_spends_no_restart(h, manager):
    await h.add_node("second", gpus=8)
    gang = job("gang", gpus=8, completions=2, parallelism=2, backoffLimit=9)
    await h.create(wrapper("w", gang, metadata=annotated(failureGracePeriodDuration="1s")))
    await h.until("gang", lambda found: found["status"].get("ready") == 2, JOB)
    await h.settle(manager)
    (lost,) = (each for each in await h.list(POD) if each["spec"]["nodeName"] == "second")
    await h.delete("second", NODE)
    mark = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}
    status = {"phase": "Failed", "conditions": [mark]}
    await h.admin.patch(lost, {"status": status}, subresource="status")
    await h.admin.delete(lost, grace_period=0, missing_ok=True)

    found = await h.reaches("w", "Pending", restarts=0)
    assert reasons(found)[0].startswith(f"pod {lost['metadata']['name']} was lost with the node")
    assert await h.names(POD) == []


async def test_retry_limit_zero_runs_a_job_once(h, manager):
    failing = job("j", runs(0, exit_code=1))
    await h.create(wrapper("w", failing, metadata=annotated(retryLimit="0"), pauseTimeInSeconds=0))
    assert (await h.reaches("w", "Failed", restarts=0))["status"]["attempt"] == 1
    with pytest.raises(Invalid, match="maxNumRequeuings"):
        await h.create(wrapper("negative", failing, maxNumRequeuings=-1))


async def test_a_job_that_preempts_and_then_crashes_preempts_no_more(h, manager):
    await h.create(task("victim", FOREVER, container=ALL_GPUS))
    await in_phase(h, "victim", "Running")
    crashing = pod("broken", runs(0, exit_code=1), gpus=8)
    await h.create(wrapper("broken", crashing, priority=1, pauseTimeInSeconds=2))
    await in_phase(h, "victim", "Running", attempt=1)
    await h.waits("broken")
    await h.settle(manager)
    await in_phase(h, "victim", "Running", attempt=1)
    assert (await h.get("broken"))["status"]["mayPreempt"] is False


async def test_a_job_that_succeeds_and_is_deleted_while_no_manager_runs_is_complete(h):
    async with h.manager():
        await h.create(wrapper("w", job("short", MANUAL, ttlSecondsAfterFinished=0)))
        await h.reaches("w", "Running/created")
    (name,) = await eventually(lambda: h.names(POD))
    await h.play(name, "Succeeded", exit_code=0)
    await h.gone(name, POD)
    async with h.manager():
        found = await h.until("w", lambda w: position(w) != "Running/created")
        assert (position(found), reasons(found)) == ("Completed", [])
        await h.gone("short", JOB)


async def test_a_wrapped_claim_outlives_preemption_and_failure_and_goes_with_its_job(h, manager):
    items = volume_claim("checkpoints"), pod("trainer", MANUAL, gpus=8)
    await h.create(wrapper("w", *items, metadata=annotated(retryLimit="0"), pauseTimeInSeconds=0))
    await h.reaches("w", "Running/created")
    before = (await h.get("checkpoints", CLAIM))["metadata"]
    await h.create(wrapper("urgent", pod("urgent", runs(0), gpus=8), priority=1))
    await h.reaches("urgent", "Completed")
    await h.reaches("w", "Running/created")
    await h.play("trainer", "Failed", exit_code=1)
    await h.reaches("w", "Failed")
    after = (await h.get("checkpoints", CLAIM))["metadata"]
    assert (after["uid"], after.get("deletionTimestamp")) == (before["uid"], None)
    await h.delete("w")

    async def is_deleted():
        claims = await h.list(CLAIM)
        return all(claim["metadata"].get("deletionTimestamp") for claim in claims)

    await eventually(is_deleted)


async def test_a_retry_takes_over_the_claim_with_its_data(h, manager):
    items = volume_claim("checkpoints"), pod("trainer", MANUAL)
    await h.create(wrapper("w", *items, metadata=annotated(retryLimit="0")))
    await h.play("trainer", "Failed", exit_code=1)
    await h.reaches("w", "Failed")
    before = (await h.get("checkpoints", CLAIM))["metadata"]
    flags = f"--kubeconfig={h.sandbox.kubeconfig}", "-n", h.namespace
    command = sys.executable, "-c", "from moorage.cli import main; main()"
    await anyio.run_process([*command, "retry", "w", *flags])
    retry = await h.reaches("w-retry-1", "Running/created", restarts=0)
    await h.delete("w")
    await h.gone("w")
    after = (await h.get("checkpoints", CLAIM))["metadata"]
    assert (after["uid"], after.get("deletionTimestamp")) == (before["uid"], None)
    assert [each["uid"] for each in after["ownerReferences"]] == [retry["metadata"]["uid"]]
