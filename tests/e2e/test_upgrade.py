"""An upgrade from the last release to this version, with jobs in every stage of their life.

Both versions are reached only through their commands and the API server.
"""

import io
import json
import subprocess
import tarfile
from collections import Counter
from pathlib import Path

import pytest
import yaml

from controller import Client
from controller.manifests import to_yaml
from controller.testing import Node, Sandbox, eventually
from tests.batch.builders import MANUAL, config_map, job, pod, runs, wrapper
from tests.batch.harness import POD, ROOT, TASK, WRAPPER, Harness, container_status
from tests.cli.command import Command
from tests.cli.conftest import moorage
from tests.e2e.environments import cached, environment
from tests.faults.scenarios import AT_ONCE, gpus
from tests.faults.witness import GPUS, assert_clean_teardown, job_of, witnessing
from tests.runtime.programs import NO_PORTS
from tests.tasks.paper import in_phase, task
from tests.tasks.test_array import array

__all__ = ["moorage"]

RELEASE = "93348b7"
NAMESPACE = "team"
HIGH = 10  # the priority of the running jobs, so that no waiting job may preempt them

FINISHED = ["wrapper-succeeded", "wrapper-failed", "task-succeeded", "task-failed"]
RUNNING = ["wrapper-running", "wrapper-requeued", "task-running", "task-retried"]
# In the queue's order. Each needs the whole node, so they start one at a time.
WAITING = ["task-urgent", "wrapper-preempted", "task-preempted", "wrapper-waiting", "task-waiting"]

_ACCESS_KINDS = ("Namespace", "ServiceAccount", "Role", "ClusterRole")
_PRINT_SOURCES = """
import importlib, importlib.metadata, json
plugins = importlib.metadata.entry_points(group="moorage.plugins")
names = ["controller", "mappers", "reconcilers", "moorage.cli", *(p.module for p in plugins)]
print(json.dumps({name: importlib.import_module(name).__file__ for name in names}))
"""


@pytest.fixture
def released(moorage):
    """The release's `moorage`, in an environment of its own with the dependencies it pinned."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a git clone that has the commit {RELEASE}: run `git fetch --unshallow`")

    def unpack(folder):
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
            tar.extractall(folder)

    source = cached("released-source", RELEASE, unpack)
    programs = environment("released", f"--constraint={source}/requirements.lock", str(source))
    variables = {name: value for name, value in moorage.env.items() if name != "PYTHONPATH"}
    (folder := moorage.folder / "released").mkdir()

    python = Command(variables, folder, programs / "python")
    assert str(python.program) in (programs / "moorage").read_text()
    imported = json.loads(python.succeeds("-c", _PRINT_SOURCES))
    assert "reconcilers.task.array" in imported
    for file in map(Path, imported.values()):
        assert file.is_relative_to(programs.parent)
        in_source = source / str(file).partition("site-packages/")[2]
        assert file.read_bytes() == in_source.read_bytes()
    return Command(variables, folder, programs / "moorage")


@pytest.fixture
async def h():
    with Sandbox([Node("node", cpus=64, gpus=GPUS)]) as sandbox:
        sandbox.create_namespace(NAMESPACE)
        async with Client(sandbox.connection) as admin:
            yield Harness(sandbox, None, admin, NAMESPACE)


@pytest.mark.timeout(1200)  # the first run also builds the release's environment
async def test_an_upgrade_restarts_no_pod_loses_no_field_and_ends_every_job(h, released, moorage):
    run = install(released, h)
    async with witnessing(h) as witness:
        with released.running(*run) as (manager, _):
            await start_jobs(h)
            await wait_for_new_jobs_to_succeed(h, "before")
        assert manager.returncode == 0
        before, pods_before = await stored_jobs(h), await stored_pods(h)
        assert queue_order(released, h) == WAITING
        await eventually(lambda: pods_before.keys() <= witness.created.keys())
        created_before = Counter(witness.created.values())

        run = install(moorage, h)
        assert await stored_jobs(h) == before
        with moorage.running(*run):
            await wait_for_new_jobs_to_succeed(h, "after")
            after, pods_after = await stored_jobs(h), await stored_pods(h)
            for name, old in before.items():
                assert_contains(after[name], without_what_may_change(old), name)
            assert {uid: pods_after.get(uid) for uid in pods_before} == pods_before
            await eventually(lambda: queue_order(moorage, h) == WAITING)

            assert await end_jobs(h) == WAITING
            assert_history_kept(before, await stored_jobs(h))
            new_pods = [(name, None) for name in (*WAITING, "wrapper-after", "task-after")]
            new_pods += ("array", "5"), ("array-after", "0")
            assert Counter(witness.created.values()) - created_before == Counter(new_pods)
            await assert_clean_teardown(witness, h)


def install(command, h):
    """Installs that version and its RBAC. Returns the arguments that run it under its account."""
    command.succeeds("install", f"--kubeconfig={h.sandbox.kubeconfig}")
    manifests = yaml.safe_load_all(command.succeeds("manifests"))
    access = [each for each in manifests if each["kind"].removesuffix("Binding") in _ACCESS_KINDS]
    h.sandbox.kubectl("apply", "--server-side", "-f-", input=to_yaml(access))
    account = h.sandbox.service_account("moorage-system", "moorage")
    return "run", f"--kubeconfig={account.kubeconfig}", *NO_PORTS


async def start_jobs(h):
    def wrapped_pod(name, gpu_count, behaviour=MANUAL, **options):
        return wrapper(name, pod(name, behaviour, gpus=gpu_count), **AT_ONCE, **options)

    await h.create(wrapped_pod("wrapper-succeeded", 0, runs(0)))
    await h.create(wrapped_pod("wrapper-failed", 0, runs(0, 1), maxNumRequeuings=1))
    await h.create(task("task-succeeded", runs(0)))
    await h.create(task("task-failed", runs(0, 1), retries=1))
    await h.reaches("wrapper-succeeded", "Completed")
    await h.reaches("wrapper-failed", "Failed", restarts=1)
    await in_phase(h, "task-succeeded", "Succeeded", step=None)
    await in_phase(h, "task-failed", "Failed", attempt=1, step=None)

    # Each of these three preempts the one before it.
    await h.create(task("task-preempted", MANUAL, container=gpus(GPUS)))
    await set_phase(h, "task-preempted", "Running")
    await h.create(wrapped_pod("wrapper-preempted", GPUS, priority=1))
    await set_phase(h, "wrapper-preempted", "Running")
    items = config_map("wrapper-running"), job("wrapper-running", MANUAL, gpus=2)
    await h.create(wrapper("wrapper-running", *items, priority=HIGH))
    await set_phase(h, "wrapper-running", "Running")

    await h.create(wrapped_pod("wrapper-requeued", 1, priority=HIGH))
    await h.create(task("task-running", MANUAL, container=gpus(1), priority=HIGH))
    await h.create(task("task-retried", MANUAL, container=gpus(1), priority=HIGH, retries=1))
    await set_phase(h, "task-running", "Running")
    for name in ("wrapper-requeued", "task-retried"):
        await set_phase(h, name, "Failed")
        await set_phase(h, name, "Running")

    # Three of its six indexes have succeeded and two are running. One of each has been retried.
    await h.create(
        array("array", MANUAL, 6, gpus(1), {"priority": HIGH, "retries": 1}, parallelism=2)
    )
    phases = "Succeeded", "Failed Succeeded", "Succeeded", "Failed Running", "Running"
    for index, of_index in enumerate(phases):
        for phase in of_index.split():
            await set_phase(h, "array", phase, str(index))

    for each in (
        wrapped_pod("wrapper-waiting", GPUS),
        task("task-waiting", MANUAL, container=gpus(GPUS)),
        task("task-urgent", MANUAL, container=gpus(GPUS), priority=2),
    ):
        await create_as_youngest(h, each)

    await h.until("wrapper-running", lambda found: found["status"].get("running") == 1)
    await h.until("wrapper-requeued", lambda found: found["status"].get("running") == 1)
    await h.reaches("wrapper-requeued", "Running/created", restarts=1)
    await in_phase(h, "task-running", "Running")
    await in_phase(h, "task-retried", "Running", attempt=1)
    progress = {"succeeded": 3, "active": 2}.items()
    await h.until("array", lambda found: progress <= found["status"]["array"].items(), TASK)
    for name in WAITING:
        await (in_phase(h, name, "Queued") if name.startswith("task") else h.waits(name))


async def create_as_youngest(h, obj):
    """Creation times are whole seconds, and jobs of one second are ordered by their random UIDs."""
    jobs = (await stored_jobs(h)).values()
    youngest = max(each["metadata"]["creationTimestamp"] for each in jobs)

    async def server_clock_has_moved_on():
        probe = await h.admin.create(config_map("clock", namespace=NAMESPACE), dry_run=True)
        return probe["metadata"]["creationTimestamp"] > youngest

    await eventually(server_clock_has_moved_on)
    await h.create(obj)


async def wait_for_new_jobs_to_succeed(h, suffix):
    """Each controller has then worked through the jobs that were there before these."""
    await h.create(wrapper(f"wrapper-{suffix}", pod(f"wrapper-{suffix}", runs(0))))
    await h.create(task(f"task-{suffix}", runs(0)))
    await h.create(array(f"array-{suffix}", runs(0), 1))
    for kind in ("wrapper", "task", "array"):
        await succeeds(h, f"{kind}-{suffix}")


async def end_jobs(h):
    """Lets every pod succeed. Returns the waiting jobs in the order in which they started."""
    for index in "345":
        await set_phase(h, "array", "Succeeded", index)
    assert (await succeeds(h, "array"))["array"]["succeededIndexes"] == "0-5"
    for name in RUNNING:
        await set_phase(h, name, "Succeeded")
        await succeeds(h, name)
    started = []
    for _ in WAITING:
        (only,) = await eventually(lambda: active_pods(h))
        started.append(name := job_of(only)[0])
        await set_phase(h, name, "Succeeded")
        await succeeds(h, name)
    return started


async def succeeds(h, name):
    if name.startswith("wrapper"):
        return (await h.reaches(name, "Completed"))["status"]
    return await in_phase(h, name, "Succeeded", step=None)


async def active_pods(h):
    return [
        each
        for each in await h.list(POD)
        if job_of(each) and each["spec"].get("nodeName")
        if each["status"]["phase"] in ("Pending", "Running")
        if "deletionTimestamp" not in each["metadata"]
    ]


async def set_phase(h, name, phase, index=None):
    """Acts as the kubelet of the job's active pod, once it has one."""

    async def scheduled():
        return [each for each in await active_pods(h) if job_of(each) == (name, index)]

    (found,) = await eventually(scheduled)
    status = {"phase": phase}
    container = found["spec"]["containers"][0]["name"]
    if phase == "Running":
        status["conditions"] = [{"type": "Ready", "status": "True"}]
        state = {"running": {}}
    else:
        state = {"terminated": {"exitCode": int(phase == "Failed")}}
    status["containerStatuses"] = [container_status(state, container)]
    await h.admin.patch(found, {"status": status}, subresource="status")


async def stored_jobs(h):
    jobs = [*await h.list(WRAPPER), *await h.list(TASK)]
    return {each["metadata"]["name"]: each for each in jobs}


async def stored_pods(h):
    """By UID: the name and the phase of each pod that is not being deleted."""
    return {
        each["metadata"]["uid"]: (each["metadata"]["name"], each["status"]["phase"])
        for each in await h.list(POD)
        if job_of(each) and "deletionTimestamp" not in each["metadata"]
    }


def queue_order(command, h):
    """The waiting jobs, in the order of the POSITION that `moorage status` shows."""
    table = command.succeeds("status", "-n", NAMESPACE, f"--kubeconfig={h.sandbox.kubeconfig}")
    heading, *rows = (line.split() for line in table.partition("\n\n")[0].splitlines())
    column = heading.index("POSITION")
    positions = {int(row[column]): row[0] for row in rows if row[column].isdecimal()}
    return [positions[each] for each in sorted(positions)]


def without_what_may_change(stored):
    """A new version may reword why a job waits, and a Task counts rewordings in `phaseVersion`."""
    metadata, status = dict(stored["metadata"]), dict(stored["status"])
    del metadata["resourceVersion"], metadata["managedFields"]
    if metadata["name"] in WAITING:
        status = {key: status[key] for key in status.keys() - {"message", "phaseVersion"}}
        if "conditions" in status:
            status["conditions"] = [
                {key: value for key, value in each.items() if key != "message"}
                for each in status["conditions"]
            ]
    return stored | {"metadata": metadata, "status": status}


def assert_contains(new, old, path):
    """`new` may have more fields than `old`, at any depth."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{path}.{key} is lost"
            assert_contains(new[key], value, f"{path}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), f"{path} was {old}, and is {new}"
        for index, pair in enumerate(zip(new, old, strict=True)):
            assert_contains(*pair, f"{path}[{index}]")
    else:
        assert new == old, f"{path} was {old!r}, and is {new!r}"


def assert_history_kept(before, ended):
    for name in FINISHED:
        assert ended[name] == before[name]
    for name, old in before.items():
        status = ended[name]["status"]
        assert ended[name]["spec"] == old["spec"]
        for key in ("transitions", "attempts"):
            history = old["status"].get(key, [])
            assert status.get(key, [])[: len(history)] == history, f"{name}.status.{key}"
        for key in ("restarts", "userFailures", "systemFailures"):
            assert status.get(key) == old["status"].get(key), f"{name}.status.{key}"
