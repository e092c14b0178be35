"""Tasks with files, on the real control plane. The tests play the programs."""

from contextlib import contextmanager
from pathlib import Path

import pytest

from controller.testing import eventually
from moorage._jobs.retry_spec import spec_of_retry
from reconcilers.task import Phase, Task
from reconcilers.task.array import files as array_files
from reconcilers.task.data import literals
from tests.batch.builders import MANUAL
from tests.batch.harness import POD, container_status
from tests.tasks.files import error, inline, values
from tests.tasks.paper import TASK, in_phase, pod_of, task
from tests.tasks.test_array import SMALL, array, end, members

PROGRAM = SMALL | {"args": ["{{.input}}", "{{.outputPrefix}}", "{{.prevCheckpointPrefix}}"]}
DATA = {"inputs": inline(values(x=1)), "outputs": ["o0"]}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr("reconcilers.task.loop.STORE_RETRY_S", 0.2)
    monkeypatch.setattr(array_files, "STORE_RETRY_S", 0.2)
    (tmp_path / "store").mkdir()
    return tmp_path / "store"


@pytest.fixture
async def running(h, root):
    async with h.manager({"task": {"data": {"root": str(root)}}}) as manager:
        yield manager


@contextmanager
def down(root):
    away = root.rename(root.with_name("away"))
    yield
    away.rename(root)


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


async def started(h, name, attempt=0):
    """The pod's name, and its three arguments."""
    pod = await h.get(await pod_of(h, name, attempt), POD)
    return pod["metadata"]["name"], *map(Path, pod["spec"]["containers"][0]["args"])


async def exits(h, pod, code=0):
    statuses = [container_status({"terminated": {"exitCode": code}}, pod)]
    await h.play(pod, "Failed" if code else "Succeeded", containerStatuses=statuses)


async def waits_for_store(h, name):
    def says_so(found):
        return found.get("status", {}).get("message", "").startswith("waits for the data store")

    return (await h.until(name, says_so, TASK))["status"]


async def folder_of(h, index, retry=0, name="a"):
    async def there():
        return (await members(h, name)).get((index, retry))

    return Path((await eventually(there))["spec"]["containers"][0]["args"][1]) / str(index)


async def member_ends(h, index, retry=0, *, name="a", exit_code=0, **files):
    folder = await folder_of(h, index, retry, name)
    assert not list(folder.glob("*.pb"))
    for stem, data in files.items():
        put(folder / f"{stem}.pb", data)
    await end(h, index, retry, exit_code, name)
    return folder


async def test_files_decide_each_attempt_and_the_last_checkpoint_is_handed_on(h, root, running):
    created = await h.create(task("t", MANUAL, container=PROGRAM, data=DATA, retries=2))
    pod, inputs, first, checkpoint = await started(h, "t")
    assert inputs == root / h.namespace / created["metadata"]["uid"] / "inputs.pb"
    assert (inputs.read_bytes(), str(checkpoint)) == (values(x=1), '""')
    put(first / "raw/_flytecheckpoints/state", b"1")
    put(first / "error.pb", error("flaky", kind="RECOVERABLE", origin="SYSTEM"))
    await exits(h, pod)
    pod, _, second, _ = await started(h, "t", 1)
    put(second / "raw", b"a file where the folder belongs")
    await exits(h, pod)
    pod, _, third, _ = await started(h, "t", 2)
    put(third / "outputs.pb", values(other=1))
    await exits(h, pod)
    pod, _, last, checkpoint = await started(h, "t", 3)
    assert checkpoint == first / "raw/_flytecheckpoints"
    put(last / "outputs.pb", values(o0=["a", 2]))
    await exits(h, pod)

    status = await in_phase(h, "t", "Succeeded", systemFailures=1, userFailures=2)
    assert status["outputs"] == {"uri": str(last / "outputs.pb"), "values": {"o0": '["a",2]'}}
    codes = [each.get("error", {}).get("code") for each in status["attempts"]]
    assert codes == ["SYSTEM:Own", "OutputsNotFound", "BadOutputs", None]


async def test_an_outage_delays_a_verdict_which_outlives_its_pod_and_the_manager(h, root):
    settings = {"task": {"data": {"root": str(root)}}}
    async with h.manager(settings):
        for name in ("t", "given-up"):
            await h.create(task(name, MANUAL, container=PROGRAM, data=DATA, retries=3))
        pod, _, results, _ = await started(h, "t")
        other, *_ = await started(h, "given-up")
        put(results / "error.pb", error("my own words"))
        with down(root):
            await exits(h, pod, 1)
            await exits(h, other)
            await h.create(task("late", MANUAL, container=PROGRAM, data=DATA))
            assert (await waits_for_store(h, "late"))["phase"] == "WaitingForResources"
            assert (await waits_for_store(h, "t"))["step"] == "reading"
            await waits_for_store(h, "given-up")
            await h.admin.patch(await h.get("given-up", TASK), {"spec": {"abort": True}})
            await in_phase(h, "given-up", "Aborted", unread=None)
            await h.delete(pod, POD)
            await h.gone(pod, POD)
    with down(root):
        async with h.manager(settings) as manager:
            await h.create(task("later", MANUAL, container=PROGRAM, data=DATA))
            await waits_for_store(h, "later")
            await h.settle(manager)
    async with h.manager(settings):
        status = await in_phase(h, "t", "Failed", attempt=0, unread=None)
        await started(h, "late")
    assert status["error"] == {"code": "USER:Own", "kind": "User", "message": "my own words"}
    assert status["attempts"][0]["exitCode"] == 1


async def test_only_files_in_the_namespaces_own_folder_are_read(h, root, running):
    ours = root / h.namespace
    put(ours / "in.pb", values(x=7))
    put(root / "other/in.pb", values(x="theirs"))
    (ours / "link.pb").symlink_to(root / "other/in.pb")
    refused = {"../other/in.pb": "not a plain path", "link.pb": "is a link", "no.pb": "not exist"}
    container = SMALL | {"args": ["{{.inputs.x}}"]}
    for number, path in enumerate(["in.pb", *refused]):
        data = {"inputsUri": f"file://{ours}/{path}"}
        await h.create(task(f"t{number}", MANUAL, container=container, data=data))
    assert (await started(h, "t0"))[1] == Path("7")
    for number, cause in enumerate(refused.values(), 1):
        assert cause in (await in_phase(h, f"t{number}", "Failed"))["error"]["message"]
    assert len(await h.names(POD)) == 1


async def test_members_files_are_honoured_and_cleared_and_then_gathered(h, root, running):
    spec = {"data": DATA, "retries": 1}
    await h.create(array("a", MANUAL, 4, PROGRAM, spec, minSuccesses=2))
    await member_ends(h, 0, error=error("for good"))
    await member_ends(h, 1, error=error("disk", kind="RECOVERABLE", origin="SYSTEM"))
    await member_ends(h, 2, exit_code=3, outputs=values(o0="stale"))
    await member_ends(h, 3, outputs=values(o0=30))
    await member_ends(h, 1, 1, error=error("flaky", kind="RECOVERABLE"))
    crashed = await member_ends(h, 2, 1, exit_code=3)
    put(await folder_of(h, 1, 2) / "outputs.pb", values(o0=10))
    await eventually(lambda: (crashed / "error.pb").exists())
    with down(root):
        await end(h, 1, 2)
        assert (await waits_for_store(h, "a"))["phase"] == "Running"

    status = await in_phase(h, "a", "Succeeded")
    assert status["outputs"]["values"] == {"o0": "[null,10,null,30]"}
    assert status["array"]["errors"][0] == {"indexes": "0", "message": "USER:Own: for good"}
    stored = literals.parse((crashed.parent / "outputs.pb").read_bytes())
    assert literals.to_python(stored["o0"]) == [None, 10, None, 30]
    assert literals.error_of((crashed / "error.pb").read_bytes()).failure.code == "UnknownError"


async def test_the_retry_of_a_failed_array_gathers_the_outputs_of_both(h, root, running):
    with down(root):
        await h.create(array("a", MANUAL, 2, PROGRAM, {"data": DATA}, failFast=False))
        assert (await waits_for_store(h, "a"))["phase"] == "WaitingForResources"
        assert not await members(h)
    await member_ends(h, 0, outputs=values(o0="first"))
    folder = await member_ends(h, 1, error=error("no"))
    await in_phase(h, "a", "Failed")
    summary = Phase.permanent("ArrayFailed", "[1]: USER:Own: no\n")
    assert literals.error_of((folder.parent / "error.pb").read_bytes()) == summary

    await h.create(task("b", MANUAL, **spec_of_retry(Task.model_validate(await h.get("a", TASK)))))
    await h.create(array("empty", MANUAL, 0, PROGRAM, {"data": DATA}))
    await member_ends(h, 1, name="b", outputs=values(o0="second"))
    assert (await in_phase(h, "b", "Succeeded"))["outputs"]["values"]["o0"] == '["first","second"]'
    assert (await in_phase(h, "empty", "Succeeded"))["outputs"]["values"] == {"o0": "[]"}


async def test_members_that_ended_unseen_are_all_read_before_an_array_fails(h, root, monkeypatch):
    monkeypatch.setattr("reconcilers.jobs.batches._REQUESTS_AT_ONCE", 2)
    settings = {"task": {"data": {"root": str(root)}}}
    async with h.manager(settings):
        await h.create(array("a", MANUAL, 6, PROGRAM, {"data": DATA}))
        folders = [await folder_of(h, index) for index in range(6)]
    put(folders[0], b"a file where the folder belongs")
    folders[1].mkdir()
    (folders[1] / "outputs.pb").symlink_to(root)
    for index, folder in enumerate(folders):
        if index > 1:
            put(folder / "outputs.pb", values(o0=index))
        await end(h, index)
    async with h.manager(settings):
        status = (await in_phase(h, "a", "Failed"))["array"]
    assert (status["succeededIndexes"], status["failedIndexes"]) == ("2-5", "0-1")
