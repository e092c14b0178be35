"""`moorage.Client` and `moorage.AsyncClient` on the real control plane, with a tenant's rights."""

import gc
import inspect
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest
import yaml
from anyio.streams.buffered import BufferedByteReceiveStream

import moorage
from controller import Client
from controller.errors import ConfigError, NotFound
from controller.testing import Node, Sandbox, eventually
from moorage._samples import sample
from moorage.client import LogLine
from reconcilers.task import Task
from tests.batch.conftest import account, cluster, h, manager
from tests.batch.harness import ROOT, TASK, WRAPPER, Harness
from tests.cli.command import PATIENCE_S
from tests.cli.test_verbs import SIMULATED, task, tenant
from tests.runtime.manual import blocks

__all__ = ["account", "cluster", "h", "manager", "tenant"]


def job(name, **options):
    return yaml.safe_load(task(name, **options))


@pytest.fixture
def options(h, tenant):
    account = h.sandbox.service_account(h.namespace, "default")
    return {"namespace": h.namespace, "kubeconfig": account.kubeconfig}


@pytest.mark.parametrize("name", ["Client", "Job"])
def test_the_blocking_classes_have_the_methods_of_the_async_ones(name):
    def methods(cls):
        return {
            name: [
                (each.name, each.default) for each in inspect.signature(method).parameters.values()
            ]
            for name, method in inspect.getmembers(cls, inspect.isfunction)
            if not name.startswith("_") and name != "close"
        }

    assert methods(getattr(moorage, name)) == methods(getattr(moorage, f"Async{name}"))


async def test_a_job_is_submitted_held_resumed_aborted_retried_and_deleted(options, manager):
    async with moorage.AsyncClient(**options) as client:
        failing = await client.submit(Task.model_validate(job("failing", exit_code=3)))
        held = await client.submit(job("held", run_for="forever", suspend=True))
        status = await failing.wait()
        assert (status.state, status.finished, status.succeeded) == ("Failed", True, False)
        assert [(each.node, each.exit_code) for each in status.attempts] == [("node", 3)]
        assert await failing.logs() == SIMULATED
        assert [await failing.abort(), await failing.suspend(), await held.suspend()] == [False] * 3

        with pytest.raises(TimeoutError, match=r"the Task held is still \w+ after 0 s"):
            await held.wait(0)
        assert [await held.resume(), await held.resume()] == [True, False]
        async for entry in held.stream_logs(follow=True):
            if isinstance(entry, LogLine):
                break
        assert [(pod.name, pod.state) for pod in await held.pods()] == [(entry.pod, "Running")]
        assert await held.abort()
        assert (await held.wait()).state == "Aborted"
        (listed,) = await client.jobs(state="aborted")
        assert (listed.name, listed.last_status.state) == ("held", "Aborted")

        assert (await failing.retry()).name == "failing-retry-1"
        await held.delete()
        namesake = await client.submit(job("held", suspend=True))
        with pytest.raises(NotFound, match="the Task held was deleted"):
            await held.abort()
        await held.delete()
        assert not (await namesake.status()).finished
    with pytest.raises(moorage.Error, match="the client is not open"):
        await namesake.status()


async def test_the_blocking_client_works_in_a_running_loop_and_refuses_bad_input(h, options):
    client = moorage.Client(**options)
    for source, error, message in [
        (job("a", retrys=1), ConfigError, "<job>: spec.retrys is not a field"),
        (job("a") | {"spec": {"timeout": Path("1h")}}, ConfigError, "Use only dicts, lists"),
        (task("a"), ConfigError, "pass yaml.safe_load"),
        ("train.py", ConfigError, "is a script. Submit a Task whose spec.code.folder"),
        ("absent.yaml", ConfigError, "absent.yaml"),
        ([job("a"), job("b")], moorage.Error, "was given 2. Use submit_all"),
        ([], moorage.Error, "was given 0"),
        (None, TypeError, "a Task, a dict or a path, not NoneType"),
    ]:
        with pytest.raises(error, match=message):
            client.submit(source)
    assert await h.names(TASK) == []

    bare = {"metadata": {"name": "bare", "labels": {"a": "b"}}, "spec": job("a")["spec"]}
    wrapper, created = client.submit_all([sample("failing"), bare], priority=3)
    assert (wrapper.kind, repr(created)) == ("AppWrapper", f"<Task {h.namespace}/bare>")
    assert "namespace" not in bare["metadata"]
    assert [each.name for each in client.jobs(labels={"a": "b"})] == ["bare"]
    assert client.get("aw/failing").status().object["spec"]["priority"] == 3
    with pytest.raises(NotFound, match="Did you mean bare"):
        client.get("bear")
    with pytest.raises(moorage.Error, match="has not started"):
        list(created.stream_logs())
    with ThreadPoolExecutor() as pool:
        before = len(h.sandbox.requests())
        waiting = pool.submit(created.wait)

        def is_watching():
            requests = h.sandbox.requests()[before:]
            return any((each.verb, each.resource) == ("watch", "tasks") for each in requests)

        await eventually(is_watching)
        client.close()
    for call in waiting.result, created.status:
        with pytest.raises(moorage.Error, match="the client is closed"):
            call()


def test_a_client_that_is_dropped_ends_its_thread(sandbox):
    before = set(threading.enumerate())
    client = moorage.Client(kubeconfig=sandbox.kubeconfig)
    (thread,) = (each for each in set(threading.enumerate()) - before if each.name == "moorage")
    del client
    gc.collect()
    thread.join(PATIENCE_S)
    assert not thread.is_alive()


INTERRUPTED = """
import asyncio, logging, signal, sys, structlog, moorage

job = moorage.Client(sys.argv[1], kubeconfig=sys.argv[2]).get("a")

def wait():
    print("waiting", flush=True)
    job.wait()

async def wait_in_a_loop():
    wait()

for call in wait, lambda: asyncio.run(wait_in_a_loop()):
    try:
        call()
    except KeyboardInterrupt:
        print(job.status().state, flush=True)
assert not (logging.root.handlers or structlog.is_configured())
assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
"""


@pytest.mark.slow
async def test_ctrl_c_ends_only_the_waiting_and_the_client_prints_nothing(h, options):
    await h.create(job("a"))
    command = [sys.executable, "-Werror", "-c", INTERRUPTED, *map(str, options.values())]
    async with await anyio.open_process(command, stderr=subprocess.STDOUT) as process:
        printed = BufferedByteReceiveStream(process.stdout)
        for _ in range(2):
            assert await printed.receive_until(b"\n", 1000) == b"waiting"
            await anyio.sleep(2)  # Any moment must do, and this one is likely to be in the watch.
            process.send_signal(signal.SIGINT)
            assert await printed.receive_until(b"\n", 1000) == b"New"
        assert ([each async for each in printed], await process.wait()) == ([], 0)


UNTIDY = """
import os, sys, moorage

job = moorage.Client(sys.argv[1], kubeconfig=sys.argv[2]).get("a")
lines = job.stream_logs(follow=True)
next(lines)
if os.fork() == 0:
    try:
        job.status()
    except moorage.Error as error:
        print(error)
else:
    os.wait()
    print(job.status().finished)
"""


@pytest.mark.slow
async def test_a_program_may_fork_and_may_exit_with_a_log_open(h, options, manager):
    await h.create(job("a", run_for="forever"))
    arguments = "-Wignore::DeprecationWarning", "-c", UNTIDY, *map(str, options.values())
    with anyio.fail_after(PATIENCE_S):
        result = await anyio.run_process([sys.executable, *arguments])
    in_child, in_parent = result.stdout.decode().splitlines()
    assert ("of a parent process" in in_child, in_parent, result.stderr) == (True, "False", b"")


@pytest.mark.slow
def test_the_client_is_imported_late_and_without_the_code_that_prints():
    script = """
import sys, moorage
assert "controller" not in sys.modules
moorage.Client
import moorage.client._sources, moorage._jobs.submit, moorage._jobs.retry
assert not {"moorage._jobs.screen", "typer"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_client_that_cannot_connect_says_why(tmp_path):
    with pytest.raises(ConfigError, match="absent"):
        moorage.Client(kubeconfig=tmp_path / "absent")


@pytest.mark.slow
async def test_the_examples_of_the_manual_print_what_it_says(monkeypatch, tmp_path):
    script, printed = (
        "".join(text for language, text, _ in blocks("client.md") if language == wanted)
        for wanted in ("python", "text")
    )
    command = [sys.executable, "-c", script]
    with Sandbox([Node("node")], execute=True) as sandbox:
        sandbox.kubectl("apply", "--server-side", "-k", f"{ROOT}/config/crd")
        monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
        async with Client(sandbox.connection) as admin:
            harness = Harness(sandbox, sandbox.connection, admin, "default")
            for kind in TASK, WRAPPER:
                await harness.established(kind)
            async with harness.manager():
                result = await anyio.run_process(command, cwd=tmp_path, check=False)
    assert (result.stderr.decode(), result.stdout.decode()) == ("", printed)
