"""What `submit` learns from a real control plane, and what it leaves there when it is stopped."""

import os
import signal
from functools import partial
from unittest.mock import patch

import anyio
import pytest
import yaml

from controller.testing import Relay, eventually
from moorage._code import is_pending
from moorage._jobs.waiting import wait_for
from reconcilers.api.code import LARGEST_IN_CLUSTER
from tests.batch.conftest import account, cluster, h, manager
from tests.batch.harness import TASK
from tests.cli.command import PATIENCE_S
from tests.cli.test_verbs import FAILING, task, tenant

__all__ = ["account", "cluster", "h", "manager", "tenant"]

MOUNT = {"image": "job", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
CLAIM = [{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]


async def test_a_dry_run_says_what_the_server_refuses(h, tenant):
    for file, messages in {
        task("a", container=MOUNT): ['Not found: "data"', "Add it to spec.volumes"],
        task("a", container=MOUNT, volumes=CLAIM, serviceAccountName="nobody"): [
            "the Task a would wait: cannot create its pods",
            '"nobody" not found',
            "no PersistentVolumeClaim absent",
        ],
        FAILING.replace("apiVersion: v1", "apiVersion: example.com/v1"): ["install its CRD"],
    }.items():
        refusal = await tenant.refuses("submit", "-", "--dry-run", file=file)
        assert [each for each in messages if each not in refusal] == []
    assert await h.names(TASK) == []


@pytest.mark.slow
async def test_a_dry_run_leaves_to_the_manager_what_only_it_can_know(h, tenant):
    file = task("a", container=MOUNT, podTemplateName="which-a-tenant-may-not-read")
    assert "is valid" in await tenant.succeeds("submit", "-", "--dry-run", file=file)
    file = task("a", dask={"workers": {"replicas": 1}})
    assert "DaskJob" in await tenant.refuses("submit", "-", "--dry-run", file=file)
    result = await tenant("submit", "-", file=file)
    assert result.stdout == "task.moorage.dev/a created\n"
    assert "the Task a is waiting for the manager" in result.stderr
    result = await tenant("submit", "-", file=task("b", container=MOUNT))
    assert result.stdout == "task.moorage.dev/b created\n"
    assert "unless your administrator's default PodTemplate has that" in result.stderr


@pytest.mark.slow
async def test_a_job_that_cannot_start_says_why_at_once(h, tenant, manager, monkeypatch):
    for name in "_UNSEEN_TIMEOUT_S", "_DECISION_TIMEOUT_S":
        monkeypatch.setattr(f"moorage.cli._submit_output.{name}", PATIENCE_S)
    file = task("a", gpus=9) + task("b", gpus=9, array={"size": 2}) + task("c", after=["typo"])
    result = await tenant("submit", "-", file=file)
    assert result.returncode == 0
    assert "the Task a and 1 more are waiting: " in result.stderr
    assert "would not fit even if" in result.stderr
    assert "spec.after names typo, but there is no such Task" in result.stderr


@pytest.mark.slow
async def test_a_line_adds_a_task_each_time_and_a_file_only_what_is_missing(h, tenant, manager):
    line = "submit", "--image=job", "--gpus=9", "--", "train"
    assert await tenant.succeeds(*line) != await tenant.succeeds(*line)

    file = task("a") + task("b", after=["a"])
    await tenant.succeeds("submit", "-", "--wait", file=file)
    assert "has ended as Succeeded" in await tenant.refuses("submit", "-", file=file)
    await h.admin.delete(await h.get("b", TASK))  # as if the first submission had been killed
    other = task("a") + task("b", after=["a"], retries=1)
    assert "a already exists. Delete it" in await tenant.refuses("submit", "-", file=other)
    printed = await tenant.succeeds("submit", "-", file=file)
    assert printed == "task.moorage.dev/a unchanged\ntask.moorage.dev/b created\n"

    file = task("c", exit_code=1) + task("d", gpus=9)
    await tenant.succeeds("submit", "-", file=file)
    await h.until("c", lambda c: c["status"]["phase"] == "Failed", TASK)
    assert "has ended as Failed" in await tenant.refuses("submit", "-", file=file)


@pytest.mark.slow
async def test_a_job_that_is_being_taken_back_is_waited_for(h, tenant):
    await tenant.succeeds("submit", "-", file=task("a"))
    old = await h.admin.patch(await h.get("a", TASK), {"metadata": {"finalizers": ["test/pods"]}})
    await h.admin.delete(old)
    assert "still being deleted" in await tenant.refuses("submit", "-", file=task("a", retries=1))
    with patch("moorage._jobs.submit.wait_for", wraps=wait_for) as waits:
        async with anyio.create_task_group() as group:
            group.start_soon(partial(tenant.succeeds, "submit", "-", file=task("a")))
            await eventually(lambda: waits.called)
            await h.admin.patch(await h.get("a", TASK), {"metadata": {"finalizers": None}})
    assert (await h.get("a", TASK))["metadata"]["uid"] != old["metadata"]["uid"]


@pytest.mark.slow
async def test_a_dry_run_only_mentions_a_quota_since_the_queue_waits_for_it(h, tenant):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}}
    await h.create(quota | {"spec": {"hard": {"pods": "0"}}})

    async def mentioned():
        result = await tenant("submit", "-", "--dry-run", file=task("a"))
        return "exceeded quota: none" in result.stderr and result

    result = await eventually(mentioned)
    assert (result.returncode, result.stdout) == (0, "task.moorage.dev/a is valid (dry run)\n")


@pytest.fixture
def project(moorage):
    """Three Tasks, of which the second has a folder."""
    (folder := moorage.folder / "src").mkdir()
    (folder / "train.py").write_text("print(1)")
    file = task("a") + task("b", code={"folder": "src"}) + task("c")
    (moorage.folder / "jobs.yaml").write_text(file)
    return folder


async def ended(process):
    return await anyio.to_thread.run_sync(process.wait, PATIENCE_S)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
async def test_a_signal_takes_back_what_was_created_and_says_so(h, moorage, project, number):
    # With no manager, submit waits for an answer about the data store.
    (project / "weights.py").write_bytes(os.urandom(2 * LARGEST_IN_CLUSTER))
    flags = f"--kubeconfig={h.sandbox.kubeconfig}", "-n", h.namespace
    with moorage.running("submit", "jobs.yaml", *flags) as (process, printed):

        async def is_created():
            assert not printed()
            return await h.names(TASK) == ["a", "b", "c"]

        await eventually(is_created, timeout=PATIENCE_S)
        process.send_signal(number)
        assert await ended(process) == 128 + number
    said = (moorage.folder / "output").read_text()
    assert said == f"moorage: interrupted by {number.name}. Nothing was submitted\n"
    assert await h.names(TASK) == []


@pytest.mark.slow
@pytest.mark.parametrize("writes", [2, 4, 5])
@pytest.mark.parametrize(
    "signals", [[signal.SIGKILL], [signal.SIGINT, signal.SIGTERM]], ids=["kill", "twice"]
)
async def test_submitting_again_finishes_the_work(h, tenant, moorage, project, writes, signals):
    async with Relay(h.sandbox.connection) as relay:
        relay.crash_at(writes, after=True)
        config = {
            "clusters": [{"name": "a", "cluster": {"server": relay.connection.server}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "namespace": h.namespace}}],
            "current-context": "a",
        }
        (moorage.folder / "kubeconfig").write_text(yaml.safe_dump(config))
        with moorage.running("submit", "jobs.yaml") as (process, _):
            await eventually(relay.crashed.is_set, timeout=PATIENCE_S)
            for number in signals:
                process.send_signal(number)
            assert await ended(process)
    said = (moorage.folder / "output").read_text()
    assert ("To finish, submit it again" in said) == (signal.SIGKILL not in signals)
    assert "a unchanged" in await tenant.succeeds("submit", "jobs.yaml")
    assert await h.names(TASK) == ["a", "b", "c"]
    assert not is_pending(await h.get("b", TASK))
