"""Single pods, and namespaces in which everything is queued."""

import json
from asyncio import to_thread
from contextlib import asynccontextmanager

import pytest

from controller import Kind
from controller.testing import eventually
from tests.batch.builders import FOREVER, GPU, MANUAL, SIM, job, pod, runs, stand_in_crd, wrapper
from tests.batch.harness import JOB, POD
from tests.queued.jobs import (
    GATE,
    LABEL,
    in_state,
    labelled,
    queue_namespace,
    queued_job,
    queued_pod,
    record,
    running_pods,
    waits,
)
from tests.tasks.paper import in_phase, task

KUEUES = {"kueue.x-k8s.io/queue-name": "main"}


@asynccontextmanager
async def with_webhook(h):
    manager = h.build()
    with h.sandbox.webhooks(manager):
        async with manager.running():
            yield manager


async def is_running(h, name):
    return await h.until(name, lambda found: found["status"]["phase"] == "Running", POD)


async def test_a_labelled_pod_waits_runs_and_is_preempted_with_a_reason(h, manager):
    await h.create(queued_job("first", gpus=8))
    await running_pods(h, "first", 1)
    await h.create(queued_pod("a", gpus=1))
    assert (await waits(h, "a", POD))["spec"]["schedulingGates"] == GATE
    await h.delete("first", JOB)
    await is_running(h, "a")
    await h.create(queued_pod("urgent", gpus=8, priority=1))
    await is_running(h, "urgent")
    await h.gone("a", POD)
    assert "preempted by Pod" in str(await h.list(Kind("events.k8s.io/v1", "Event")))


@pytest.mark.slow
async def test_a_quota_that_counts_a_waiting_pod_does_not_count_it_twice(h, manager):
    spec = {"hard": {f"requests.{GPU}": "4"}}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": spec}
    await h.create(quota)
    await h.until("q", lambda found: found["status"].get("used"), Kind("v1", "ResourceQuota"))
    await h.create(queued_pod("a", gpus=4))
    await is_running(h, "a")


@pytest.mark.slow
async def test_a_pod_with_a_gate_of_its_own_joins_the_queue_after_that(h, manager, editor):
    created = await h.create(queued_pod("a", gpus=8, schedulingGates=[*GATE, {"name": "a.b/c"}]))
    await waits(h, "a", POD, saying="also has the scheduling gate a.b/c")
    await editor.patch(created, {"spec": {"schedulingGates": GATE}})
    await is_running(h, "a")


async def test_a_pod_past_its_time_limit_is_deleted_and_has_failed_whatever_its_exit(h, manager):
    held = {"finalizers": ["test.dev/hold"]}
    await h.create(queued_pod("a", MANUAL, gpus=8, notes={"time_limit": "2s"}, metadata=held))
    await h.until("a", lambda found: "deletionTimestamp" in found["metadata"], POD)
    await h.play("a", "Succeeded", 0)
    await in_state(h, "a", "Failed", POD, saying="longer than its time limit of 2s")


async def test_a_preempted_pod_that_does_not_stop_is_deleted_by_force(h):
    async with h.manager({"queued": {"forceDeletionAfter": "1s"}}):
        await h.create(queued_pod("a", FOREVER | {SIM + "stuck": "true"}, gpus=8))
        await is_running(h, "a")
        await h.create(queued_pod("urgent", gpus=8, priority=1))
        await is_running(h, "urgent")


async def test_a_pod_or_job_that_waits_for_the_autoscaler_is_not_given_up(cluster):
    h = cluster
    await h.add_node("small", gpus=1)
    async with h.manager({"admission": {"fit": "off"}, "queued": {"missingPodsTimeout": "2s"}}):
        await h.create(queued_pod("single", gpus=4))
        await h.create(queued_job("a", gpus=4))
        await in_state(h, "a", "Running")
        # No scheduler sees this later job's pod, so its requeue shows that the others' time is up.
        await h.create(queued_job("clock", pod={"schedulerName": "nobody"}))
        await waits(h, "clock", saying="did not run")
        await h.add_node("large", gpus=8)
        await is_running(h, "single")
        await running_pods(h, "a", 1)
        await in_state(h, "a", "Running", attempt=1)


async def test_one_label_is_enough_for_a_job_a_pod_and_a_cron_jobs_jobs(h, editor):
    template = labelled(job("", runs(0), gpus=1))
    del template["metadata"]["name"], template["apiVersion"], template["kind"]
    cron = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}}
    async with with_webhook(h):
        cron = await h.create(cron | {"spec": {"schedule": "0 0 1 1 *", "jobTemplate": template}})
        await h.create(labelled(job("a", gpus=8)))
        await running_pods(h, "a", 1)
        await h.create(labelled(pod("b", runs(0), gpus=1)))
        await waits(h, "b", POD)
        # The controller then takes this New Year's run for one that it has missed.
        past = {"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}}
        await h.admin.patch(cron, past, subresource="status")

        async def nightly():
            return [name for name in await h.names(JOB) if name != "a"]

        [name] = await eventually(nightly)
        await waits(h, name)
        await h.delete("a", JOB)
        await in_state(h, "b", "Succeeded", POD)
        await in_state(h, name, "Succeeded")
    await h.admin.delete(cron)


async def test_a_file_with_the_label_on_its_template_too_can_be_applied_again(h, editor):
    """Helm's and Kustomize's common labels go to both."""
    both = labelled(job("a", gpus=8))
    labelled(both["spec"]["template"])
    apply = "apply", "-f-", f"--namespace={h.namespace}"
    user = f"--as=system:serviceaccount:{h.namespace}:default"
    async with with_webhook(h) as manager:
        await to_thread(h.sandbox.kubectl, *apply, user, input=json.dumps(both))
        [running] = await running_pods(h, "a", 1)
        both["metadata"]["annotations"]["moorage.dev/priority"] = "1"
        await to_thread(h.sandbox.kubectl, *apply, user, input=json.dumps(both))
        assert not record(running)
        gauge = "moorage_queued_jobs", {"kind": "Pod", "state": "Running"}
        assert manager.registry.get_sample_value(*gauge) == 0
        await h.create(queued_job("urgent", gpus=8, priority=2))
        await running_pods(h, "urgent", 1)
        assert not (await waits(h, "a", saying=""))["status"].get("failed")


async def test_in_a_labelled_namespace_every_job_and_gpu_pod_is_queued(h, editor):
    await queue_namespace(h)
    where = {"namespace": h.namespace}
    selected = {"metadata": {"labels": {"app": "d"}}, "spec": pod("", gpus=1)["spec"]}
    selected["spec"]["restartPolicy"] = "Always"
    deployment = {"selector": {"matchLabels": {"app": "d"}}, "template": selected}
    async with with_webhook(h):
        await h.create(job("a", gpus=8))
        await running_pods(h, "a", 1)
        await editor.create(pod("bare", gpus=1, metadata=where))
        await editor.create(pod("cpu", metadata=where))
        head = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d"}}
        await h.create(head | {"spec": deployment})
        [served] = await eventually(lambda: h.admin.list(POD, labels="app=d", **where))
        for name in "bare", served["metadata"]["name"]:
            await waits(h, name, POD)
        assert not (await is_running(h, "cpu"))["metadata"].get("labels")
        await h.delete("a", JOB)
        for name in "bare", served["metadata"]["name"]:
            await is_running(h, name)


async def test_a_job_that_opts_out_of_a_labelled_namespace_is_told_that_it_cannot(h):
    await queue_namespace(h)
    opted_out = job("a")
    opted_out["metadata"]["labels"] = {"moorage.dev/queued": "false"}
    create = "create", "-f-", f"--namespace={h.namespace}"
    async with with_webhook(h):
        result = await to_thread(h.sandbox.kubectl, *create, input=json.dumps(opted_out))
    assert "every job in this namespace is queued" in result.stderr


async def test_our_own_kinds_run_in_a_labelled_namespace_with_no_webhook(h, manager):
    await queue_namespace(h)
    await h.create(wrapper("w", pod("p", runs(0), gpus=2), job("j", runs(0), gpus=2)))
    await h.create(
        task("t", runs(0), container={"image": "a", "resources": {"limits": {"gpu": 2}}})
    )
    await h.reaches("w", "Completed", restarts=0)
    await in_phase(h, "t", "Succeeded")


@pytest.mark.parametrize(
    "labels", [{}, KUEUES, {"moorage.dev/run": "made-up", "moorage.dev/queued": "job"}]
)
async def test_a_gated_pod_of_no_job_waits_whatever_its_labels(h, manager, editor, labels):
    await queue_namespace(h)
    await h.create(queued_job("big", gpus=8))
    await running_pods(h, "big", 1)
    metadata = {"namespace": h.namespace, "labels": labels}
    await editor.create(pod("a", gpus=1, metadata=metadata, schedulingGates=GATE))
    found = await waits(h, "a", POD)
    assert LABEL.items() <= found["metadata"]["labels"].items()


async def test_a_pod_cannot_take_the_place_of_a_smaller_one(h, editor):
    await queue_namespace(h)
    async with h.manager({"admission": {"holdAfter": "0s", "preemption": "never"}}) as manager:
        await h.create(queued_job("holder", gpus=1))
        await h.create(queued_job("small", FOREVER, managedBy="example.com/nobody"))
        small = await in_state(h, "small", "Running")
        await running_pods(h, "holder", 1)
        await h.create(queued_job("next", gpus=8, priority=1))
        await h.until("next", lambda it: "holdTimestamp" in str(it), JOB)
        labels = small["spec"]["template"]["metadata"]["labels"]
        metadata = {"namespace": h.namespace, "labels": labels}
        await editor.create(pod("a", gpus=4, metadata=metadata, schedulingGates=GATE))
        await h.settle(manager)
        assert (await h.get("a", POD))["spec"]["schedulingGates"] == GATE


@pytest.mark.slow
async def test_beside_kueue_its_jobs_pass_a_labelled_namespace_untouched(h):
    await h.install(stand_in_crd("kueue.x-k8s.io", "Workload", "workloads"))
    await queue_namespace(h)
    theirs = job("theirs", gpus=8)
    theirs["metadata"]["labels"] = dict(KUEUES)
    async with with_webhook(h):
        created = await h.create(theirs)
        [running] = await running_pods(h, "theirs", 1)
    assert (created["spec"]["suspend"], created["metadata"]["labels"]) == (False, KUEUES)
    assert "moorage" not in str(running["metadata"]["labels"])
