"""Steps in order: `spec.after`."""

import pytest

import moorage
from tests.batch.builders import FOREVER, MANUAL, runs
from tests.batch.harness import POD
from tests.tasks.paper import TASK, in_phase, pod_of, task

ALL_GPUS = {"image": "example/job", "resources": {"limits": {"gpu": 8}}}


async def test_steps_run_in_order_and_hold_nothing_while_they_wait(h, manager):
    await h.create(task("report", runs(0), after=["prepare", "train"], array={"size": 1}))
    await h.create(task("train", MANUAL, after=["prepare"], container=ALL_GPUS, priority=9))
    status = await in_phase(h, "train", "Queued", reason="Dependency")
    assert "the Task prepare, which does not exist" in status["message"]

    await h.create(task("prepare", MANUAL, container=ALL_GPUS, ttlAfterFinished="0s"))
    await in_phase(h, "train", "Queued", message="waits for the Task prepare to succeed")
    prepare = await pod_of(h, "prepare")
    assert await h.names(POD) == [prepare]
    await h.play(prepare, "Succeeded")
    await h.gone("prepare", TASK)

    await in_phase(h, "report", "Queued", metDependencies=["prepare"], step=None)
    await h.play(await pod_of(h, "train"), "Succeeded")
    await in_phase(h, "report", "Succeeded", metDependencies=["prepare", "train"])


async def test_a_failure_ends_the_whole_chain_with_its_cause_and_so_does_a_cycle(h, manager):
    for name, after in (("c", "b"), ("b", "a"), ("x", "y"), ("y", "z"), ("z", "x"), ("i", "i")):
        await h.create(task(name, FOREVER, after=[after]))
    await h.create(task("a", runs(0, exit_code=3)))

    cause = (await in_phase(h, "a", "Failed"))["message"]
    for name in "bc":
        error = (await in_phase(h, name, "Failed"))["error"]
        assert (error["code"], error["message"]) == (
            "DependencyFailed",
            f"the Task a failed: {cause}",
        )
    for name in "xyz":
        assert "forms a cycle" in (await in_phase(h, name, "Failed"))["error"]["message"]
    assert "(i after i)" in (await in_phase(h, "i", "Failed"))["message"]
    assert len(await h.names(POD)) == 1


@pytest.mark.slow
async def test_what_was_met_stays_met_across_a_deletion_and_a_restart(h):
    async with h.manager():
        await h.create(task("last", runs(0), after=["first", "second"]))
        await h.create(task("first", runs(0)))
        await in_phase(h, "last", "Queued", metDependencies=["first"])
        await h.create(task("second", MANUAL, ttlAfterFinished="0s"))
        second = await pod_of(h, "second")
    await h.delete("first", TASK)
    await h.create(task("first", runs(0, exit_code=1)))
    await h.play(second, "Succeeded")
    async with h.manager():
        await in_phase(h, "last", "Succeeded")


@pytest.mark.slow
async def test_a_task_that_waits_for_another_can_be_suspended_and_aborted(h, manager):
    await h.create(task("after", after=["waits"]))
    created = await h.create(task("waits", after=["absent"], suspend=True))
    await in_phase(h, "waits", "Suspended")
    await h.admin.patch(created, {"spec": {"suspend": False}})
    await in_phase(h, "waits", "Queued", reason="Dependency")
    await h.admin.patch(created, {"spec": {"abort": True}})
    await in_phase(h, "waits", "Aborted")
    assert "the Task waits was aborted" in (await in_phase(h, "after", "Failed"))["message"]


@pytest.mark.slow
async def test_the_retry_of_a_step_follows_the_retry_of_the_step_before(h, manager):
    await h.create(task("first", MANUAL))
    await h.create(task("second", runs(0), after=["first"]))
    await h.play(await pod_of(h, "first"), "Failed", 1)
    await in_phase(h, "second", "Failed")
    async with moorage.AsyncClient(h.namespace, kubeconfig=h.sandbox.kubeconfig) as client:
        first, second = await client.get("first"), await client.get("second")
        with pytest.raises(moorage.Error, match=r"the Task first, which is Failed\. Retry that"):
            await second.retry()
        await first.retry()
        again = await second.retry()
        await h.play(await pod_of(h, "first-retry-1"), "Succeeded")
        assert (await again.wait()).succeeded


@pytest.mark.slow
@pytest.mark.parametrize("block", [{}, {"array": {"size": 2}}, {"pytorch": {"nodes": 2}}])
async def test_a_task_that_fails_for_the_one_before_it_still_expires(h, manager, block):
    await h.create(task("second", after=["first"], ttlAfterFinished="0s", **block))
    await in_phase(h, "second", "Queued", reason="Dependency")
    await h.create(task("first", runs(0, exit_code=1)))
    await h.gone("second", TASK)
