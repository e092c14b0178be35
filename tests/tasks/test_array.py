"""Arrays on the real control plane."""

import sys
from collections import Counter

import anyio
import pytest

from controller import Manager
from controller.errors import ServerError
from controller.testing import eventually
from tests.batch.builders import FOREVER, MANUAL, pod, runs, wrapper
from tests.batch.harness import POD, container_status
from tests.tasks.paper import TASK, in_phase, task

SMALL = {"image": "example/job", "resources": {"requests": {"cpu": "10m", "memory": "1Mi"}}}
GPU = {"image": "example/job", "resources": {"limits": {"gpu": 4}}}
INDEX, RETRY = "moorage.dev/index", "moorage.dev/attempt"


def array(name, behaviour, size, container=SMALL, spec=None, **block):
    return task(name, behaviour, container=container, array={"size": size, **block}, **spec or {})


async def members(h, name="a"):
    """By index and retry."""
    pods = await h.admin.list(POD, namespace=h.namespace, labels={"moorage.dev/task": name})
    labelled = ((each["metadata"]["labels"], each) for each in pods)
    return {(int(labels[INDEX]), int(labels[RETRY])): each for labels, each in labelled}


async def has_members(h, *wanted, name="a"):
    async def exactly():
        found = await members(h, name)
        assert sorted(found) == sorted(wanted)
        return [found]

    return (await eventually(exactly))[0]


async def end(h, index, retry=0, exit_code=0, name="a", **status):
    async def there():
        return (await members(h, name)).get((index, retry))

    pod_name = (await eventually(there))["metadata"]["name"]
    statuses = [container_status({"terminated": {"exitCode": exit_code}}, pod_name)]
    phase = "Failed" if exit_code else "Succeeded"
    await h.play(pod_name, phase, containerStatuses=statuses, **status)


@pytest.fixture
async def births(h):
    """How many pods each index has had, by a watch of its own.

    The audit log would miss a create that lands after its sender has been killed.
    """
    counts = Counter()

    def count(event):
        if event.type == "create":
            counts[int(event.new["metadata"]["labels"][INDEX])] += 1

    witness = Manager("witness", connection=h.sandbox.connection, namespaces=[h.namespace])
    witness.watch(POD).subscribe(count)
    async with witness.running():
        yield counts


async def test_selected_indexes_run_within_parallelism_and_a_retry_is_waited_for(h):
    async with h.manager({"task": {"array": {"keptSucceeded": 0}}}):
        block = {"indexes": "2,7-8", "parallelism": 2, "minSuccesses": 1}
        await h.create(array("a", MANUAL, 10, spec={"retries": 1}, **block))
        first = (await has_members(h, (2, 0), (7, 0)))[7, 0]
        assert first["spec"]["containers"][0]["env"][0] == {
            "name": "FLYTE_K8S_ARRAY_INDEX",
            "value": "7",
        }
        await end(h, 2)
        await end(h, 8)
        await end(h, 7, exit_code=3)
        await h.play((await has_members(h, (7, 1)))[7, 1]["metadata"]["name"], "Running")
        await in_phase(h, "a", "Running")
        await end(h, 7, 1, exit_code=3)
        status = await in_phase(h, "a", "Succeeded", step=None)
    found = status["array"]
    assert (found["succeededIndexes"], found["failedIndexes"]) == ("2,8", "7")
    assert [error["indexes"] for error in found["errors"]] == ["7"]
    assert "Kubernetes Logs #0-7-1" in [link["name"] for link in status["logs"]]
    assert list(await members(h)) == [(7, 1)]


async def test_an_early_failure_stops_the_others_unless_fail_fast_is_off(h, manager):
    await h.create(array("a", MANUAL, 5, parallelism=3))
    await h.create(array("patient", MANUAL, 2, failFast=False))
    await has_members(h, (0, 0), (1, 0), (2, 0))
    for name in ("a", "patient"):
        await end(h, 1, exit_code=3, name=name)
    status = await in_phase(h, "a", "Failed", step=None)
    assert status["error"]["message"].startswith("[1]: ")
    assert (status["array"]["aborted"], list(await members(h))) == (2, [(1, 0)])

    await h.until("patient", lambda t: t["status"]["array"]["failed"] == 1, TASK)
    await end(h, 0, name="patient")
    assert (await in_phase(h, "patient", "Failed"))["array"]["succeeded"] == 1


async def test_each_index_has_two_budgets_and_a_timeout(h):
    async with h.manager({"task": {"systemRetries": 1}}):
        await h.create(array("a", MANUAL, 1))
        await h.create(array("slow", FOREVER, 1, spec={"timeout": "100ms"}))
        await end(h, 0, exit_code=143, reason="Evicted")
        await end(h, 0, 1)
        await in_phase(h, "a", "Succeeded")
        assert "Timeout" in (await in_phase(h, "slow", "Failed", step=None))["error"]["message"]
    assert await members(h, "slow") == {}


async def test_a_bad_spec_fails_the_array_at_once_and_an_empty_one_succeeds(h, manager):
    await h.create(
        array("a", MANUAL, 1000, SMALL | {"volumeMounts": [{"name": "v", "mountPath": "/v"}]})
    )
    await h.create(array("range", MANUAL, 3, indexes="3"))
    await h.create(array("empty", MANUAL, 0))
    assert (await in_phase(h, "a", "Failed", step=None))["error"]["code"] == "BadTaskFormat"
    assert "not below the size" in (await in_phase(h, "range", "Failed"))["error"]["message"]
    await in_phase(h, "empty", "Succeeded", step=None)
    assert await h.names(POD) == []


async def test_tokens_are_shared_survive_a_restart_and_come_back_on_abort(h):
    settings = {"task": {"array": {"tokenLimit": 2, "injectFinalizer": True}}}
    async with h.manager(settings):
        first = await h.create(array("a", MANUAL, 2))
        await has_members(h, (0, 0), (1, 0))
    await h.create(array("b", MANUAL, 3))
    async with h.manager(settings):
        await in_phase(h, "b", "WaitingForResources")
        assert await members(h, "b") == {}
        await h.admin.patch(first, {"spec": {"abort": True}})
        assert (await in_phase(h, "a", "Aborted", step=None))["array"]["aborted"] == 2
        assert await members(h) == {}
        held = await has_members(h, (0, 0), (1, 0), name="b")
        assert held[0, 0]["metadata"]["finalizers"] == ["flyte/array"]

        await h.delete("b", TASK)
        for each in held.values():
            await h.admin.delete(each, missing_ok=True)
        await has_members(h, name="b")


async def test_one_members_api_error_holds_up_no_other(h, manager):
    create, broken = manager.client.create, [True]

    async def unreliable(obj, **options):
        if broken and obj["metadata"].get("labels", {}).get(INDEX) == "0":
            raise ServerError("etcd is away", code=500)
        return await create(obj, **options)

    manager.client.create = unreliable
    await h.create(array("a", runs(0), 3))
    await h.until("a", lambda t: t.get("status", {}).get("array", {}).get("succeeded") == 2, TASK)
    broken.clear()
    await in_phase(h, "a", "Succeeded")


async def test_a_large_sweep_starts_what_fits_and_a_preempted_member_spends_nothing(h, manager):
    await h.create(array("a", MANUAL, 100_000, GPU))
    await has_members(h, (0, 0), (1, 0))
    await h.create(wrapper("later", pod("later", MANUAL, gpus=4), priority=-1))
    await h.waits("later")
    await end(h, 0)
    await has_members(h, (0, 0), (1, 0), (2, 0))

    await h.create(wrapper("urgent", pod("urgent", MANUAL, gpus=4), priority=1))
    await h.reaches("urgent", "Running/created")
    await has_members(h, (0, 0), (1, 0))
    await h.play("urgent", "Succeeded")
    await has_members(h, (0, 0), (1, 0), (2, 0))
    assert "attempt" not in (await h.get("later"))["status"]


async def test_each_index_succeeds_once_wherever_the_manager_is_killed(h, births):
    await h.create(array("a", runs(0), 12, parallelism=4))
    settings, lives = {"task": {"array": {"keptSucceeded": 0}}}, 0
    while (await h.get("a", TASK)).get("status", {}).get("phase") != "Succeeded":
        lives += 1
        doomed, writes = h.build(settings), iter(range(lives + 1))
        write = doomed.client._write
        with anyio.move_on_after(30) as life:

            async def write_and_die(*args, write=write, writes=writes, life=life, **options):
                """Each manager gets one write further, and dies before it hears the answer."""
                answer = await write(*args, **options)
                ended = (
                    answer.get("status", {}).get("phase")
                    if isinstance(answer, dict)
                    else answer.finished
                )
                if next(writes, None) is None or ended is True:
                    life.cancel()
                    await anyio.sleep_forever()
                return answer

            doomed.client._write = write_and_die
            await doomed.run()
    async with h.manager(settings):
        await in_phase(h, "a", "Succeeded", step=None)
    assert lives > 3
    assert births == dict.fromkeys(range(12), 1)
    assert await h.names(POD) == []


async def test_moorage_retry_runs_only_what_did_not_succeed(h, manager):
    async def retry(name):
        flags = f"--kubeconfig={h.sandbox.kubeconfig}", "-n", h.namespace
        command = [sys.executable, "-c", "from moorage.cli import main; main()", "retry", name]
        done = await anyio.run_process([*command, *flags], check=False)
        return done.returncode, (done.stdout + done.stderr).decode()

    await h.create(array("a", MANUAL, 3, failFast=False))
    for index in (0, 1):
        await end(h, index, exit_code=index)
    await h.play(
        (await has_members(h, (0, 0), (1, 0), (2, 0)))[2, 0]["metadata"]["name"], "Running"
    )
    await in_phase(h, "a", "Running")
    assert await retry("a") == (
        1,
        "moorage: cannot retry the Task a: it is Running. Wait for it, or abort it\n",
    )
    await end(h, 2)
    await in_phase(h, "a", "Failed")
    assert await retry("a") == (0, "task.moorage.dev/a-retry-1 created\n")
    await has_members(h, (1, 0), name="a-retry-1")
    status, said = await retry("a")
    assert (status, "its retry a-retry-1 is" in said) == (1, True)


async def test_after_a_restart_a_retry_waits_for_the_pod_that_timed_out(h):
    stuck = FOREVER | {"sandbox.moorage.dev/stuck": "true"}
    async with h.manager():
        await h.create(array("a", stuck, 1, spec={"timeout": "3s", "retries": 1}))
        first = (await has_members(h, (0, 0)))[0, 0]["metadata"]["name"]
        await h.until(first, lambda p: "deletionTimestamp" in p["metadata"], POD)
    async with h.manager() as manager:
        await h.settle(manager)
        assert list(await members(h)) == [(0, 0)]
        await h.delete(first, POD, grace_period=0)
        await has_members(h, (0, 1))


async def test_an_array_whose_record_was_altered_fails_and_leaves_no_member_running(h, manager):
    created = await h.create(array("a", FOREVER, 2))
    await has_members(h, (0, 0), (1, 0))
    await in_phase(h, "a", "Running")
    await h.admin.patch(created, {"status": {"array": {"members": "AAAA"}}}, subresource="status")
    assert "altered" in (await in_phase(h, "a", "Failed", step=None))["error"]["message"]
    await has_members(h)
