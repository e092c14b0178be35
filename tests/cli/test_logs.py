"""Logs that outlast their pods, with simulated pods. tests/e2e/test_saved_logs.py has real ones."""

import asyncio

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from controller import Kind
from controller.errors import Error
from controller.testing import eventually
from reconcilers.api.saved_logs import LogId, SavedLog
from reconcilers.jobs.logs import record
from reconcilers.task.data.logs import StoredLogs
from reconcilers.task.settings import DataSettings
from tests.batch import builders
from tests.batch.conftest import account, cluster, h, manager
from tests.batch.harness import MANAGER, POD, TASK
from tests.cli.test_verbs import RBAC, SIMULATED, task, tenant
from tests.tasks.paper import in_phase

__all__ = ["account", "cluster", "h", "manager", "tenant"]

SAVED_LOGS = Kind(TASK.api_version, "SavedLogs")


def entry(pod, *, attempt=0, failed=True, tail="x", error=None):
    id = LogId(None, pod, attempt, 0, pod, "main", 0, True, "").path
    return SavedLog(id=id, failed=failed, tail=tail, error=error)


@given(
    st.builds(
        LogId,
        pod_index=st.none() | st.integers(0, 10**6),
        pod=st.text("a0.-", min_size=1),
        uid=st.uuids().map(str),
        container=st.text("a0-", min_size=1),
        role=st.text("a0._-"),
    )
)
def test_a_logs_path_says_all_that_selects_it(log):
    assert LogId.parse(log.path) == log


def test_a_full_record_keeps_failures_then_late_attempts_then_what_came_first():
    size = record.MOST_BYTES // 3
    first, second, third = (entry(name, tail="x" * size) for name in "abc")
    stopped = entry("stopped", attempt=5, failed=False, tail="x" * size)
    later = entry("later", attempt=1, tail="x" * size)
    assert record.merge([stopped, first, second], [third])[0] == [first, second, third]
    assert record.merge([first, second, third], [later]) == (
        [later, first, second],
        record.rank_of(third),
    )
    many = [entry(f"p{n}") for n in range(record.MOST_LOGS + 1)]
    assert record.merge([], many)[0] == many[:-1]


def test_a_log_that_is_saved_is_not_lost_when_a_second_read_fails():
    assert record.merge([entry("a")], [entry("a", tail=None, error="gone")])[0] == [entry("a")]


async def test_parts_that_overlap_are_read_as_one_log_and_a_gap_is_an_error(tmp_path):
    logs = StoredLogs(DataSettings(root=str(tmp_path)))
    for offset, data in (0, b"one two "), (4, b"two "), (4, b"two three"), (20, b"lost"):
        await logs.write("job/pod", offset, data)
    offsets = sorted((await logs.parts("job"))["job/pod"])
    assert b"".join([part async for part in logs.read("job/pod", offsets[:-1])]) == b"one two three"
    with pytest.raises(Error, match="has been removed"):
        _ = [part async for part in logs.read("job/pod", offsets)]
    assert (tmp_path / "_logs").stat().st_mode & 0o777 == 0o700


async def test_no_log_is_written_through_a_link_that_a_pod_has_left(tmp_path):
    (tmp_path / "team").mkdir()
    (tmp_path / "_logs").symlink_to(tmp_path / "team")
    with pytest.raises(Error, match="not a folder of the manager's user"):
        await StoredLogs(DataSettings(root=str(tmp_path))).write("job/pod", 0, b"secret")
    assert not any((tmp_path / "team").iterdir())


async def test_with_no_store_failures_are_kept_and_what_is_gone_is_said(h, tenant):
    failing = builders.wrapper("gang", builders.pod("rank", builders.runs(0, 1)))
    failing["metadata"]["annotations"] = {"workload.codeflare.dev.appwrapper/retryLimit": "0"}
    async with h.manager({"task": {"array": {"keptSucceeded": 2}}}):
        await tenant.succeeds("submit", "-", "--wait", file=task("sweep", array={"size": 5}))
        await h.until("sweep", lambda t: not t["status"].get("step"), TASK)
        asked = (r for r in h.sandbox.requests(MANAGER) if r.namespace == h.namespace)
        assert not [r for r in asked if r.subresource == "log" or r.resource == "savedlogs"]
        some = await tenant("logs", "sweep")
        assert (some.returncode, some.stdout.count(SIMULATED)) == (1, 2)
        assert "the logs of 3 of the 5 members that have ended are gone: " in some.stderr

        uid = (await h.create(failing))["metadata"]["uid"]
        await h.reaches("gang", "Failed")
        await h.gone("rank", POD)
    assert "role moorage-logs" in await tenant.refuses("logs", "gang")
    role = await h.get("jobs", Kind(f"{RBAC}/v1", "Role"))
    role["rules"].append({"apiGroups": [TASK.group], "resources": ["savedlogs"], "verbs": ["get"]})
    await h.admin.update(role)

    async def printed():
        return await tenant.succeeds("logs", "gang")

    assert await eventually(printed) == SIMULATED
    assert await tenant.succeeds("logs", "gang", "--tail=0") == ""
    (saved,) = await h.list(SAVED_LOGS)
    assert [owner["uid"] for owner in saved["metadata"]["ownerReferences"]] == [uid]


@pytest.mark.slow
async def test_a_job_that_never_started_says_so_and_not_that_its_log_is_gone(h, tenant, manager):
    file = task("second", after=["first"]) + task("sweep", after=["first"], array={"size": 2})
    await tenant.succeeds("submit", "-", file=file)
    for name in "second", "sweep":
        await in_phase(h, name, "Queued", reason="Dependency")
        assert "has not started: waits for the Task first" in await tenant.refuses("logs", name)
    following = asyncio.create_task(tenant("logs", "second", "-f"))
    await eventually(lambda: is_watching_pods(h))
    await h.create(yaml.safe_load(task("first", exit_code=1)))
    said = (await following).stderr
    assert "is waiting: waits for the Task first" in said
    assert "it ended before it could start: DependencyFailed" in said


def is_watching_pods(h):
    asked = h.sandbox.requests(f"system:serviceaccount:{h.namespace}:default")
    return any((each.verb, each.resource) == ("watch", "pods") for each in asked)


@pytest.mark.slow
async def test_a_node_whose_pod_someone_has_removed_is_missed(h, tenant, manager):
    await tenant.succeeds("submit", "-", "--wait", file=task("train", pytorch={"nodes": 2}))
    await h.delete(removed := (await h.names(POD))[0], POD)
    await h.gone(removed, POD)
    result = await tenant("logs", "train")
    assert (result.returncode, "the log of 1 more pod" in result.stderr) == (1, True)
