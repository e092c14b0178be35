"""A job that cannot start holds no capacity and names its cause, on the real control plane."""

import pytest

from controller import Kind
from controller.testing import eventually
from tests.batch.builders import FOREVER, job, pod, pod_spec, runs, stand_in_crd, wrapper
from tests.batch.harness import JOB, MANAGER, POD, condition, reasons
from tests.tasks.paper import TASK, in_phase, task

ACCOUNT = Kind("v1", "ServiceAccount")
ALL_GPUS = {"image": "example/job", "resources": {"limits": {"gpu": 8}}}
DATA = [{"name": "data", "persistentVolumeClaim": {"claimName": "datset"}}]
IMPATIENT = {"admission": {"startTimeout": "2s"}}


def named(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def volume_claim(name):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return named("PersistentVolumeClaim", name, spec=spec)


async def another_job_runs(h):
    await h.create(task("other", runs(0), container=ALL_GPUS))
    await in_phase(h, "other", "Succeeded")


@pytest.mark.parametrize("block", [{}, {"array": {"size": 8}}], ids=["pod", "array"])
async def test_a_task_waits_for_a_missing_claim_and_goes_on_by_itself(h, manager, block):
    await h.create(task("typo", container=ALL_GPUS, volumes=DATA, **block))
    status = await in_phase(h, "typo", "WaitingForResources", reason="MissingVolumeClaim")
    assert "'datset'" in status["message"]
    assert await h.names(POD) == []
    await another_job_runs(h)
    await h.create(volume_claim("datset"))
    labels = {"moorage.dev/task": "typo"}
    await eventually(lambda: h.admin.list(POD, namespace=h.namespace, labels=labels))


async def test_a_job_with_a_misspelt_account_preempts_nobody_until_that_exists(h, manager):
    await h.create(task("victim", FOREVER, container=ALL_GPUS))
    await in_phase(h, "victim", "Running")
    typo = job("typo", gpus=8, pod={"serviceAccountName": "trainr"})
    await h.create(wrapper("typo", typo, priority=1))
    assert 'serviceaccount "trainr" not found' in await h.waits("typo", "Refused")
    await h.settle(manager)
    await in_phase(h, "victim", "Running", attempt=0)
    await h.create(named("ServiceAccount", "trainr"))
    await h.reaches("typo", "Running/created", restarts=0)


async def test_a_job_waits_for_its_crd(h, manager):
    ray = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "ray"}}
    ray["spec"] = {"headGroupSpec": {"template": {"spec": pod_spec(8)}}}
    await h.create(wrapper("w", ray))
    assert "RayCluster" in await h.waits("w", "MissingCRD")
    await another_job_runs(h)
    await h.install(stand_in_crd("ray.io", "RayCluster", "rayclusters"))
    await h.reaches("w", "Running/created", restarts=0)


async def test_a_task_whose_object_a_quota_refuses_holds_nothing(h, manager):
    await h.install(stand_in_crd("kubernetes.dask.org", "DaskJob", "daskjobs"))
    hard = {"count/daskjobs.kubernetes.dask.org": "0"}
    created = await h.create(named("ResourceQuota", "q", spec={"hard": hard}))
    await h.admin.patch(created, {"status": {"hard": hard, "used": hard}}, subresource="status")
    half = {"image": "example/job", "command": ["work"], "resources": {"limits": {"gpu": 2}}}
    await h.create(task("t", container=half, dask={"workers": {"replicas": 2}}))
    status = await in_phase(h, "t", "WaitingForResources", reason="Refused")
    assert "exceeded quota: q" in status["message"]
    await another_job_runs(h)


@pytest.mark.parametrize("build", [pod, job])
async def test_what_can_never_be_created_fails_at_once(h, manager, build):
    template = build("typo")
    spec = template["spec"].get("template", template)["spec"]
    spec["containers"][0]["env"] = [{"name": "RANKS", "value": 8}]
    await h.create(wrapper("w", template))
    (reason,) = reasons(await h.reaches("w", "Failed", restarts=0))
    assert "cannot unmarshal number" in reason


async def test_equal_templates_share_their_dry_runs(h, manager):
    for number in range(6):
        await h.create(wrapper(f"w{number}", job(f"j{number}", gpus=9)))
        await h.create(task(f"t{number}", container=ALL_GPUS | {"args": [str(number)]}))
    for number in range(6):
        await h.waits(f"w{number}")
    await h.settle(manager)
    ours = [r for r in h.sandbox.requests(MANAGER) if r.namespace == h.namespace]
    dry_runs = [r.resource for r in ours if r.verb == "create" and not r.is_write]
    assert sorted(dry_runs) == ["jobs", "pods", "pods"]


async def test_a_job_that_was_written_suspended_is_resumed(h, manager):
    await h.create(wrapper("w", job("parked", runs(0), suspend=True)))
    await h.reaches("w", "Completed", restarts=0)


async def test_capacity_is_given_back_if_pods_are_refused_after_the_check(h):
    await h.create(named("ServiceAccount", "trainer"))
    as_trainer = {"gpus": 8, "pod": {"serviceAccountName": "trainer"}}
    async with h.manager(IMPATIENT):
        await h.create(wrapper("early", job("early", runs(0), **as_trainer)))
        await h.reaches("early", "Completed")
        await h.delete("trainer", ACCOUNT)
        await h.create(wrapper("late", job("late", runs(0), **as_trainer)))
        late = await h.until("late", reasons)
        assert 'serviceaccount "trainer" not found' in reasons(late)[0]
        await another_job_runs(h)
        late = await h.until("late", lambda w: condition(w, "Pending")["status"] == "True")
    assert (late["status"]["restarts"], await h.names(JOB)) == (0, ["early"])


@pytest.mark.parametrize("block", [{}, {"array": {"size": 2}}], ids=["pod", "array"])
async def test_capacity_is_given_back_if_the_scheduler_refuses_a_pod(h, block):
    await h.create(volume_claim("datset"))
    async with h.manager({"admission": {"startTimeout": "1s", "strandedAfter": "0s"}}):
        await h.create(task("t", container=ALL_GPUS, volumes=DATA, **block))
        await eventually(lambda: h.names(POD))
        await another_job_runs(h)
        cause = "unbound immediate PersistentVolumeClaims"
        await h.until("t", lambda found: cause in found["status"].get("message", ""), TASK)
        await in_phase(h, "t", "Queued", userFailures=None, systemFailures=None)


async def test_a_job_is_checked_afresh_before_it_preempts(h, manager):
    await h.create(named("ServiceAccount", "trainer"))
    await h.create(task("victim", FOREVER, container=ALL_GPUS))
    await in_phase(h, "victim", "Running")
    waiting = await h.create(wrapper("w", pod("p", gpus=8, serviceAccountName="trainer")))
    await h.waits("w")
    await h.delete("trainer", ACCOUNT)
    await h.gone("trainer", ACCOUNT)
    await h.admin.patch(waiting, {"spec": {"priority": 1}})
    await h.waits("w", "Refused")
    await in_phase(h, "victim", "Running", attempt=0)


async def test_a_job_whose_pods_a_limit_range_makes_invalid_waits_in_the_servers_words(h, manager):
    limits = [{"type": "Container", "default": {"cpu": "1"}}]
    await h.create(named("LimitRange", "defaults", spec={"limits": limits}))
    big = job("big")
    big["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": 2}}
    await h.create(wrapper("w", big))
    assert "must be less than or equal to cpu limit" in await h.waits("w", "Refused")


async def test_an_array_that_preempts_and_cannot_start_loses_the_right(h):
    await h.create(volume_claim("datset"))
    async with h.manager({"admission": {"startTimeout": "1s", "strandedAfter": "0s"}}):
        await h.create(task("victim", FOREVER, container=ALL_GPUS))
        await in_phase(h, "victim", "Running")
        await h.create(task("a", container=ALL_GPUS, volumes=DATA, array={"size": 2}, priority=1))
        await in_phase(h, "a", "Queued", mayPreempt=False)
