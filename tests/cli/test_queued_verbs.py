"""The researcher's verbs on labelled jobs, under the admission policy and as a tenant."""

import json

import pytest
import yaml

from controller import Kind
from controller.testing import eventually
from moorage._samples import sample
from tests.batch.builders import FOREVER, config_map, job, pod, runs
from tests.batch.harness import CONFIG_MAP, JOB, POD, TASK
from tests.cli.test_queued_files import file_of
from tests.cli.test_verbs import SIMULATED, task, tenant, words
from tests.queued.conftest import account, cluster, h, manager, policies
from tests.queued.jobs import GATE, custom, in_state, queued_job, queued_pod, running_pods, waits
from tests.queued.test_custom_kinds import install

__all__ = ["account", "cluster", "h", "manager", "policies", "tenant"]

SERVICE = Kind("v1", "Service")


def service(name):
    spec = {"clusterIP": "None", "selector": {"job-name": name}, "ports": [{"port": 80}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def settings(rate):
    return config_map("settings") | {"data": {"rate": rate}}


async def test_a_mixed_file_runs_to_its_end_and_is_listed_with_its_logs(h, tenant, manager):
    objects = job("a", runs(0)), pod("b", runs(0)), settings("1"), service("a")
    file = file_of(*objects) + task("a")
    dry = await tenant.succeeds("submit", "-", "--dry-run", file=file)
    assert "job.batch/a is valid (dry run)" in dry
    assert await h.names(JOB) + await h.names(POD) + await h.names(SERVICE) == []

    printed = await tenant.succeeds("submit", "-", "--wait", file=file)
    created = "configmap/settings", "service/a", "job.batch/a", "pod/b", "task.moorage.dev/a"
    assert printed.splitlines()[:5] == [f"{each} created" for each in created]
    status = await tenant("status")
    rows = {" ".join(line.split()[:3]) for line in status.stdout.splitlines()[1:4]}
    assert rows == {"a Job Succeeded", "b Pod Succeeded", "a Task Succeeded"}
    assert ("Jobs: 3 Succeeded" in status.stdout, status.stderr) == (True, "")
    listed = json.loads(await tenant.succeeds("status", "-o", "json"))["items"]
    assert sorted(each["kind"] for each in listed) == ["Job", "Pod", "Task"]

    assert "Write task/a or job/a" in await tenant.refuses("logs", "a")
    assert await tenant.succeeds("logs", "job.batch/a") == SIMULATED
    assert await tenant.succeeds("logs", "b") == SIMULATED
    assert "Leave out --attempt" in await tenant.refuses("logs", "job/a", "--attempt", "1")
    assert "not an Indexed Job" in await tenant.refuses("logs", "job/a", "--index", "0")


async def test_a_refusal_leaves_nothing_and_what_exists_is_never_changed(h, tenant):
    hard = {"count/jobs.batch": "1"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "one"}}
    await h.create(quota | {"spec": {"hard": hard}})
    await h.until("one", lambda q: q["status"].get("used"), Kind("v1", "ResourceQuota"))
    before = await h.create(settings("1"))

    async def dry_run_passes():
        result = await tenant("submit", "-", "--dry-run", file=file_of(job("a")))
        return result.returncode == 0

    await eventually(dry_run_passes)
    too_many = file_of(settings("1"), service("a"), job("a"), job("b"))
    assert "exceeded quota" in await tenant.refuses("submit", "-", file=too_many)
    changed = file_of(service("a"), settings("2"), job("a"))
    refusal = await tenant.refuses("submit", "-", file=changed)
    assert "the ConfigMap settings already exists with other content" in refusal
    assert await h.names(JOB) + await h.names(SERVICE) == []
    assert await h.get("settings", CONFIG_MAP) == before

    for name, verb in ("a", "created"), ("b", "unchanged"):
        file = file_of(settings("1"), service("a"), pod(name))
        assert (await tenant.succeeds("submit", "-", file=file)).splitlines() == [
            "configmap/settings unchanged",
            f"service/a {verb}",
            f"pod/{name} created",
        ]


async def test_status_says_why_one_waits_and_abort_suspends_and_keeps_it(h, tenant, manager):
    await tenant.succeeds("submit", "-", file=file_of(job("first", gpus=6)))
    await running_pods(h, "first", 1)
    waiting = file_of(pod("second", gpus=6), pod("third", gpus=6))
    await tenant.succeeds("submit", "-", "--priority", "-1", file=waiting)
    await waits(h, "second", POD)
    detail = words(await tenant.succeeds("status", "second"))
    assert {"State Queued", "GPUs 6", "Priority -1"} <= set(detail)
    assert "Reason needs 1 node with 6 free nvidia.com/gpu; no node has that many" in detail
    assert "has not started: needs 1 node" in await tenant.refuses("logs", "second")

    aborted = await tenant.succeeds("abort", "third", "first")
    assert aborted == "pod/third suspended\njob.batch/first suspended\n"
    assert "State Suspended" in words(await tenant.succeeds("status", "first", "--watch"))
    await in_state(h, "second", "Running", POD)
    assert "moorage delete pod/second" in await tenant.refuses("abort", "second")
    assert (await in_state(h, "third", "Suspended", POD))["spec"]["schedulingGates"] == GATE
    assert await tenant.succeeds("retry", "first") == "job.batch/first-retry-1 created\n"
    await waits(h, "first-retry-1")


async def test_a_retry_is_a_clean_copy_that_runs_on_any_node(h, tenant, manager):
    file = file_of(job("a", runs(0, 3)), pod("b", runs(0, 3)))
    result = await tenant("submit", "-", "--wait", file=file)
    assert result.returncode == 1
    assert result.stderr.endswith("the Job a ended as Failed\n  the Pod b ended as Failed\n")
    assert f"End of the log\n  {SIMULATED}" in result.stdout

    await h.admin.delete(await h.admin.get(Kind("v1", "Node"), "node"))
    await h.add_node("another")
    await tenant.succeeds("retry", "a")
    await tenant.succeeds("retry", "b")
    await in_state(h, "a-retry-1", "Failed", attempt=1)
    again = await in_state(h, "b-retry-1", "Failed", POD, attempt=1)
    assert again["spec"]["nodeName"] == "another"

    exported = yaml.safe_load(await tenant.succeeds("status", "a", "-o", "yaml"))
    exported["metadata"]["name"] = "copy"
    assert (
        await tenant.succeeds("submit", "-", file=file_of(exported)) == "job.batch/copy created\n"
    )


@pytest.mark.slow
async def test_waiting_sees_the_success_of_a_job_that_is_deleted_as_it_ends(tenant, manager):
    file = file_of(job("a", runs(1), ttlSecondsAfterFinished=0))
    assert "State Succeeded" in words(await tenant.succeeds("submit", "-", "--wait", file=file))


@pytest.mark.slow
async def test_the_sample_needs_no_webhook_and_its_logs_can_be_followed(h, tenant, manager):
    indexed = yaml.safe_load(sample("job").read_text())
    indexed["spec"]["template"]["metadata"] = {"annotations": runs(0)}
    await h.create(indexed)
    followed = await tenant.succeeds("logs", "squares", "-f")
    assert sorted(followed.splitlines(True)) == [f"[{p}] {SIMULATED}" for p in await h.names(POD)]
    assert await tenant.succeeds("logs", "squares", "--index", "1") == SIMULATED
    assert "Completions 2 of 2" in words(await tenant.succeeds("status", "squares"))
    part = (await h.names(POD))[0]
    assert "it is a part of the Job squares" in await tenant.refuses("logs", part)


async def test_a_job_that_is_not_queued_is_not_listed_and_says_why(h, tenant):
    kueues = queued_job("kueues")
    kueues["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = "q"
    for each in job("plain", suspend=True), kueues:
        await h.create(each)
    assert "there are no jobs" in (await tenant("status")).stderr
    assert "lacks the label moorage.dev/queued" in await tenant.refuses("status", "plain")
    assert "it has Kueue's label" in await tenant.refuses("abort", "kueues")
    assert "install their operator" in await tenant.refuses("status", "jobset/a")
    file = file_of(custom("JobSet")) + task("a")
    assert "has no JobSets" in await tenant.refuses("submit", "-", file=file)
    assert await h.names(TASK) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["JobSet", "RayJob", "PyTorchJob", "MPIJob"])
async def test_an_operators_kind_is_shown_only_to_those_who_may_list_it(h, tenant, name):
    kind, admin = await install(h, name), f"--kubeconfig={h.sandbox.kubeconfig}"
    await tenant.succeeds("submit", "-", admin, file=file_of(custom(name)))
    assert (await tenant("status")).stderr.startswith("moorage: there are no jobs")
    everywhere = "\n".join(words(await tenant.succeeds("status", "-A", admin)))
    assert f"{h.namespace} a {name} Queued ? 0 8 " in everywhere
    await tenant.succeeds("abort", f"{name.lower()}/a", admin)
    assert "State Suspended" in words(await tenant.succeeds("status", "a", admin))
    await tenant.succeeds("retry", "a", admin)
    assert (await h.get("a-retry-1", kind))["spec"] == (await h.get("a", kind))["spec"]


@pytest.mark.slow
async def test_a_ray_jobs_logs_include_those_of_kuberays_own_submitter(h, tenant):
    await install(h, "RayJob")
    admin = f"--kubeconfig={h.sandbox.kubeconfig}"
    await tenant.succeeds("submit", "-", admin, file=file_of(custom("RayJob")))
    for name, container in ("submitter", "ray-job-submitter"), ("namesake", "main"):
        played = pod(name, FOREVER, metadata={"labels": {"batch.kubernetes.io/job-name": "a"}})
        played["spec"]["containers"][0]["name"] = container
        await h.create(played)
        await h.until(name, lambda found: found["status"]["phase"] == "Running", POD)
    assert await tenant.succeeds("logs", "a", admin) == SIMULATED.replace(
        "main", "ray-job-submitter"
    )


@pytest.mark.slow
async def test_a_watch_shows_each_labelled_job_and_none_of_their_pods(h, moorage, manager):
    flags = f"--kubeconfig={h.sandbox.kubeconfig}", "-n", h.namespace
    with moorage.running("status", "--watch", *flags) as (_, printed):
        await h.create(queued_job("a", runs(0)))
        await h.create(queued_pod("b", runs(0)))
        await eventually(lambda: printed().count("Succeeded") >= 2)
        await h.delete("b", POD)
        await eventually(lambda: "b Pod Deleted" in " ".join(printed().split()))
        assert {line.split()[0] for line in printed().splitlines()} == {"NAME", "a", "b"}
