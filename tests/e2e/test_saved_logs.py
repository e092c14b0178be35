"""Logs that outlast their pods, with programs that really run and the roles that we ship."""

import sys
from contextlib import asynccontextmanager

import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from controller import Client
from controller.errors import Error, Forbidden
from controller.manifests import to_yaml
from controller.testing import Sandbox, eventually
from moorage import manifests
from moorage._preflight import preflight
from moorage.client import AsyncClient, LogLine
from moorage.settings import Settings
from reconcilers.api.saved_logs import TAIL_BYTES
from tests.batch import builders
from tests.batch.conftest import cluster, h
from tests.batch.harness import EVENT, JOB, MANAGER, POD, TASK
from tests.cli.test_logs import SAVED_LOGS

__all__ = ["cluster", "h"]

NUMBERS = "for n in range({}): print(n)\n"
UNTIL_STOPPED = """
import signal, sys, time
def stop(*_):
    time.sleep(0.3)
    sys.exit("checkpoint written")
signal.signal(signal.SIGTERM, stop)
print("training", flush=True)
time.sleep(600)
"""


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(execute=True, audit=True) as running:
        yield running


@pytest.fixture(scope="module")
def account(sandbox):
    apply(sandbox, *manifests.crds(), *manifests.rbac(Settings()), *manifests.tenant_roles())
    return sandbox.service_account("moorage-system", "moorage")


def apply(sandbox, *objects):
    sandbox.kubectl("apply", "--server-side", "--force-conflicts", "-f-", input=to_yaml(objects))


def container(program):
    return {"name": "main", "image": "python", "command": [sys.executable, "-c", program]}


def task(name, program, **spec):
    metadata, spec = {"name": name}, {"container": container(program), **spec}
    return {"apiVersion": TASK.api_version, "kind": TASK.name, "metadata": metadata, "spec": spec}


def pod(name, program, **options):
    return builders.pod(name, {}, containers=[container(program)], **options)


def gang(name, *pods):
    once = {"annotations": {"workload.codeflare.dev.appwrapper/retryLimit": "0"}}
    return builders.wrapper(name, *pods, metadata=once)


def store(root, **settings):
    return {"task": {"data": {"root": str(root)}, **settings}}


async def read(h, name, connection=None, **options):
    """Returns the lines, the notices, and whether one of those tells of a missing log."""
    kubeconfig = (connection or h.sandbox.connection).kubeconfig
    async with AsyncClient(h.namespace, kubeconfig=kubeconfig) as client:
        entries = [entry async for entry in (await client.get(name)).stream_logs(**options)]
    notices = [each for each in entries if not isinstance(each, LogLine)]
    lines = [each.text for each in entries if isinstance(each, LogLine)]
    return lines, "\n".join(map(str, notices)), any(each.is_missing for each in notices)


async def shows(h, name, lines, **options):
    async def check():
        found = await read(h, name, **options)
        assert found[0] == lines
        return found

    return await eventually(check)


async def running(h, count):
    async def check():
        return [p["status"]["phase"] for p in await h.list(POD)].count("Running") == count

    return await eventually(check)


async def pods_are_gone(h):
    async def check():
        return not await h.list(POD)

    await eventually(check)


async def finished(h, name):
    def is_idle(job):
        return job.get("status", {}).get("completionTime") and not job["status"].get("step")

    return await h.until(name, is_idle, TASK)


async def user(h, role):
    await h.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": role}})
    account = f"--serviceaccount={h.namespace}:{role}"
    h.sandbox.kubectl(
        "create", "rolebinding", role, f"--clusterrole={role}", account, "-n", h.namespace
    )
    return h.sandbox.service_account(h.namespace, role)


async def test_a_failed_gang_keeps_the_end_of_each_log_for_those_who_could_read_it(h, tmp_path):
    go = tmp_path / "go"
    wait = f"import os, time\nwhile not os.path.exists({str(go)!r}): time.sleep(0.05)\n"
    crash = wait + NUMBERS.format(30_000) + "print('CUDA out of memory'); exit(1)"
    async with h.manager():
        await h.create(
            gang("train", pod("a", crash), pod("b", UNTIL_STOPPED), pod("c", "print(1)"))
        )
        await h.until("c", lambda p: p["status"]["phase"] == "Succeeded", POD)
        await shows(h, "train", ["training", "1"])
        go.touch()
        await h.reaches("train", "Failed")
        await pods_are_gone(h)
        ends = ["29999", "CUDA out of memory", "training", "checkpoint written"]
        await shows(h, "train", ends, tail=2)
    lines, notices, is_missing = await read(h, "train")
    assert len("\n".join(lines[:-2])) + 1 == TAIL_BYTES
    assert "only the last 64 KiB of the log of a" in notices
    assert is_missing
    assert "the log of 1 more pod of attempt 1 is gone" in notices
    assert "CUDA" not in str((await h.get("train"))["status"])

    async def as_user(connection):
        async with Client(connection) as client:
            try:
                await client.list(TASK, namespace=h.namespace)
            except Forbidden:
                return None  # The binding is not in force yet.
            try:
                return len(await client.list(SAVED_LOGS, namespace=h.namespace)) == 1 and "reads"
            except Forbidden:
                return "refused"

    for role in "view", "edit", "moorage-view", "moorage-edit":
        connection = await user(h, role)
        answer = await eventually(lambda: as_user(connection))  # noqa: B023
        assert answer == ("refused" if role.startswith("moorage") else "reads")

    async with h.manager():
        await h.delete("train")
        await h.gone((await h.list(SAVED_LOGS))[0]["metadata"]["name"], SAVED_LOGS)


async def test_a_store_has_every_members_whole_log_and_the_job_one_object(h, tmp_path):
    program = "import os; print('member', os.environ['FLYTE_K8S_ARRAY_INDEX'])"
    numbers = list(map(str, range(20_000)))
    wide = "for n in range(20_000): print(n, 'x' * 150)\nexit(1)"  # It takes three parts.
    async with h.manager(store(tmp_path, array={"keptSucceeded": 1})):
        await h.create(task("sweep", program, array={"size": 12}))
        await finished(h, "sweep")
        assert (len(await h.list(POD)), len(await h.list(SAVED_LOGS))) == (1, 1)
        assert await read(h, "sweep") == ([f"member {n}" for n in range(12)], "", False)
        assert (await read(h, "sweep", index=1))[0] == ["member 1"]

        await h.create(task("wide", wide, retries=1))
        await finished(h, "wide")
        lines, _, is_missing = await read(h, "wide", attempt=0)
        assert ([line.split()[0] for line in lines], is_missing) == (numbers, False)

        blocks = {"brief": {}, "member": {"array": {"size": 1}}, "rank": {"pytorch": {}}}
        for name, block in blocks.items():
            await h.create(task(name, "print('expired')", ttlAfterFinished="0s", **block))
        for name in blocks:
            await h.gone(name, TASK)
    for name in blocks:
        (file,) = (tmp_path / "_logs" / h.namespace / name).rglob("*.log")
        assert file.read_text() == "expired\n"
    assert [each.name for each in tmp_path.iterdir()] == ["_logs"]

    (tmp_path / "_logs").rename(tmp_path / "out-of-reach")
    lines, notices, _ = await read(h, "wide", attempt=0)
    assert lines[-1].startswith("19999 ")
    assert f"the whole logs are in {tmp_path}/_logs/{h.namespace}/wide/" in notices
    lines, notices, is_missing = await read(h, "sweep")
    assert (len(lines), is_missing) == (1, True)
    assert "11 of the 12 members" in notices
    assert "which you cannot read" in notices


@pytest.mark.parametrize("has_store", [False, True])
@pytest.mark.parametrize("verb", ["suspend", "abort"])
@pytest.mark.parametrize("spec", [{}, {"array": {"size": 2}}], ids=["pod", "array"])
async def test_what_a_pod_prints_after_sigterm_is_saved(h, tmp_path, has_store, verb, spec):
    count = 2 if spec else 1
    async with h.manager(store(tmp_path) if has_store else {}):
        job = await h.create(task("train", UNTIL_STOPPED, **spec))
        await running(h, count)
        await shows(h, "train", ["training"] * count)
        await h.admin.patch(job, {"spec": {verb: True}})
        await pods_are_gone(h)
        _, _, is_missing = await shows(h, "train", ["training", "checkpoint written"] * count)
        assert not is_missing


async def test_a_preempted_attempt_and_a_suspended_labelled_job_keep_their_logs(h):
    low = task("low", UNTIL_STOPPED)
    high = task("high", "print('urgent')", priority=10)
    for each in low, high:
        each["spec"]["container"]["resources"] = {"limits": {builders.GPU: 8}}
    labelled = builders.job("plain", {}, pod={"containers": [container(UNTIL_STOPPED)]})
    labelled["metadata"]["labels"], labelled["spec"]["suspend"] = (
        {"moorage.dev/queued": "true"},
        True,
    )
    both = ["training", "checkpoint written"]
    async with h.manager():
        await h.create(low)
        await running(h, 1)
        await shows(h, "low", ["training"])
        await h.create(high)
        await finished(h, "high")
        await shows(h, "low", both, attempt=0)

        await h.create(labelled)
        await running(h, 2)
        await shows(h, "plain", ["training"])
        hold = {"metadata": {"annotations": {"moorage.dev/suspended": "true"}}}
        await h.admin.patch(await h.get("plain", JOB), hold)
        await shows(h, "plain", both)
        await shows(h, "plain", both, attempt=1)


async def test_an_array_that_fails_everywhere_stops_reading_once_its_record_is_full(h, monkeypatch):
    monkeypatch.setattr("reconcilers.jobs.logs.record.MOST_LOGS", 3)
    monkeypatch.setattr("reconcilers.jobs.logs.saver._MOST_READ_FOR_ONE_JOB", 1)
    async with h.manager({"task": {"array": {"keptFailed": 1}}}):
        await h.create(task("bad", "exit('no')", array={"size": 12, "failFast": False}))
        await finished(h, "bad")
    requests = (r for r in h.sandbox.requests(MANAGER) if r.namespace == h.namespace)
    assert sum(r.subresource == "log" for r in requests) == 4  # The fourth did not fit.
    lines, notices, is_missing = await read(h, "bad")
    assert (lines, is_missing) == (["no"] * 4, True)
    assert "8 of the 12 members" in notices


async def test_a_node_that_never_answers_delays_a_deletion_only_briefly_and_is_named(
    h, monkeypatch
):
    @asynccontextmanager
    async def hang(*_, **__):
        yield await anyio.sleep_forever()

    async with h.manager({"logs": {"timeout": "200ms"}}) as manager:
        monkeypatch.setattr(manager.client, "read_log", hang)
        await h.create(gang("train", pod("a", "exit(1)")))
        await h.reaches("train", "Failed")
        await eventually(lambda: h.list(SAVED_LOGS))
        await pods_are_gone(h)
    with pytest.raises(
        Exception, match=r"the log of a was not saved, as .* its node took too long"
    ):
        await read(h, "train")


async def test_a_manager_that_is_stopped_while_it_saves_has_deleted_nothing(h, monkeypatch):
    asked = anyio.Event()

    @asynccontextmanager
    async def hang(*_, **__):
        asked.set()
        yield await anyio.sleep_forever()

    async with h.manager({"logs": {"timeout": "1h"}}) as manager:
        monkeypatch.setattr("reconcilers.jobs.logs.copying._OPEN_TIMEOUT_S", 3600)
        monkeypatch.setattr(manager.client, "read_log", hang)
        await h.create(gang("train", pod("a", "exit('the cause')")))
        await asked.wait()
        await h.settle(manager)
    assert await h.names(POD) == ["a"]
    async with h.manager():
        await h.reaches("train", "Failed")
        await pods_are_gone(h)
    assert (await read(h, "train"))[0] == ["the cause"]


@asynccontextmanager
async def bucket(answer, monkeypatch):
    """Yields the settings. The manager and the user both find the server in the environment."""
    async with RawTestServer(answer) as server:
        variables = {"ENDPOINT": str(server.make_url("")), "ALLOW_HTTP": "true", "REGION": "here"}
        for name, value in (variables | {"ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "x"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        yield store("s3://bucket/root")


async def test_logs_are_read_from_a_bucket_with_the_users_own_credentials(h, monkeypatch):
    files, stamp = {}, "<LastModified>2026-01-01T00:00:00Z</LastModified>"

    async def s3(request):
        key = request.path.removeprefix("/bucket/")
        if request.method == "PUT":
            files[key] = await request.read()
        if prefix := request.query.get("prefix"):
            keys = (f"<Key>{key}</Key><Size>1</Size>" for key in files if key.startswith(prefix))
            contents = "".join(f"<Contents>{each}{stamp}</Contents>" for each in keys)
            return web.Response(text=f"<ListBucketResult>{contents}</ListBucketResult>")
        return web.Response(body=files[key], headers={"ETag": "1"})

    async with bucket(s3, monkeypatch) as settings, h.manager(settings):
        await h.create(gang("train", pod("a", NUMBERS.format(30_000) + "exit(1)")))
        await h.reaches("train", "Failed")
        await pods_are_gone(h)
        lines, notices, is_missing = await read(h, "train")
    assert not is_missing, notices
    assert lines == list(map(str, range(30_000)))
    assert all(key.startswith(f"root/_logs/{h.namespace}/train/") for key in files)


async def test_with_the_store_down_the_end_is_kept_and_an_event_says_why(h, monkeypatch):
    async def refuse(_):
        return web.Response(status=403)

    async with bucket(refuse, monkeypatch) as settings, h.manager(settings):
        await h.create(gang("train", pod("a", "exit('the cause')")))
        await h.reaches("train", "Failed")
        assert "the data store did not take it" in await not_saved(h)
        await pods_are_gone(h)
        assert (await read(h, "train"))[0] == ["the cause"]


async def not_saved(h):
    async def note():
        return next((e["note"] for e in await h.list(EVENT) if e["reason"] == "LogNotSaved"), None)

    return await eventually(note)


async def test_a_manager_with_the_role_of_an_earlier_version_runs_jobs_and_says_what_it_lacks(h):
    apply(h.sandbox, *manifests.rbac(Settings.model_validate({"logs": {"save": False}})))
    try:
        await preflight(Settings(leader_elect=False), h.account)
        async with h.manager():
            await h.create(gang("train", pod("a", "exit(1)")))
            await h.reaches("train", "Failed")
            assert "forbidden" in await not_saved(h)
            await pods_are_gone(h)
    finally:
        apply(h.sandbox, *manifests.rbac(Settings()))


async def test_a_long_line_stays_one_line(h):
    async with h.manager():
        await h.create(task("result", "print('é' * 300_000)"))
        await finished(h, "result")
        assert (await read(h, "result"))[0] == ["é" * 300_000]


async def test_the_lines_in_a_tasks_status_keep_to_tail_and_pass_for_no_other_pods(h):
    async with h.manager({"logs": {"save": False}}):
        await h.create(task("train", NUMBERS.format(5) + "exit(1)", pytorch={"nodes": 1}))
        await finished(h, "train")
        await h.delete((await h.names(POD))[0], POD)
        await pods_are_gone(h)
    assert (await read(h, "train", tail=2))[0] == ["3", "4"]
    with pytest.raises(Error, match="no log of them is left"):
        await read(h, "train", role="sidecar")
