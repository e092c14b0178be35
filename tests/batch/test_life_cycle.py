"""Every state and step, on the real control plane."""

import anyio
import pytest

from controller.errors import ServerError
from controller.testing import eventually
from tests.batch.builders import MANUAL, SIM, config_map, item, job, pod, runs, wrapper
from tests.batch.harness import JOB, POD, condition, position, reasons, story

START = [
    "Dispatcher Pending",
    "Dispatcher Running/dispatching",
    "Dispatcher Running/accepting",
    "Runner Running/creating",
    "Runner Running/created",
]
FINALIZERS = [
    "workload.codeflare.dev/finalizer_dispatcher",
    "workload.codeflare.dev/finalizer_runner",
]
LEGACY = "workload.codeflare.dev/finalizer"
COUNTS = ("pending", "running", "failed", "Succeeded")


def counts(found):
    return {name: found["status"][name] for name in COUNTS if name in found.get("status", {})}


async def test_a_short_job_completes_in_five_writes_and_keeps_its_pod(h, manager):
    await h.create(wrapper("short", pod("p", runs(0.1))))
    done = await h.reaches("short", "Completed")
    await h.settle(manager)

    assert story(done) == [*START, "Runner Completed"]
    assert done["metadata"]["finalizers"] == FINALIZERS
    status = done["status"]
    assert (status["transitionCount"], status["restarts"], status["canrun"]) == (6, 0, False)
    assert status["queuejobstate"] == "Completed"
    assert counts(done) == {"Succeeded": 1}
    pending = condition(done, "Pending")
    assert (pending["status"], pending["reason"]) == ("False", "Dispatched")
    assert await h.names(POD) == ["p"]
    assert len(h.writes()) <= 5, h.writes()


async def test_an_idle_manager_writes_nothing_and_nor_does_its_successor(h):
    settings = {"appWrapper": {"podCountInterval": "0s"}}
    async with h.manager(settings) as manager:
        await h.create(wrapper("done", pod("a", runs(0))))
        await h.create(wrapper("running", pod("b")))
        await h.create(wrapper("waiting", item(config_map("c"), declared_gpus=9)))
        await h.reaches("done", "Completed")
        await h.until("running", lambda w: counts(w) == {"running": 1})
        await h.waits("waiting")
        await h.settle(manager)
        before = h.writes()
        reconciles = (
            "controller_runtime_reconcile_time_seconds_count",
            {"controller": "appwrapper"},
        )
        ran = manager.registry.get_sample_value(*reconciles)
        await anyio.sleep(1.5)
        assert manager.registry.get_sample_value(*reconciles) == ran > 0
    async with h.manager(settings) as successor:
        await h.settle(successor)
    assert h.writes() == before


async def test_a_job_that_must_wait_costs_two_writes(h, manager):
    await h.create(wrapper("big", item(config_map("c"), declared_gpus=9)))
    assert "9 nvidia.com/gpu" in await h.waits("big")
    await h.settle(manager)
    assert len(h.writes()) == 2


async def test_a_failing_job_is_requeued_and_then_fails(h, manager):
    await h.create(
        wrapper("bad", pod("p", runs(0.2, exit_code=3)), maxNumRequeuings=1, pauseTimeInSeconds=0)
    )
    failed = await h.reaches("bad", "Failed", restarts=1)

    requeue = ["Runner Running/deleting", "Runner Running/deleted"]
    end = ["Runner Failed/deleting", "Runner Failed/deleted", "Dispatcher Failed"]
    assert condition(failed, "Failed")["message"] == reasons(failed)[-1]
    assert story(failed) == [*START, *requeue, *START, *end]
    assert reasons(failed) == ["pod p failed: container main exited with code 3"] * 2
    assert await h.names(POD) == []


async def test_a_requeued_job_pauses_and_says_why(h, manager):
    await h.create(wrapper("bad", pod("p", runs(0, exit_code=1))))
    assert "exited with code 1" in await h.waits("bad", "Requeued")
    await h.settle(manager)
    paused = await h.reaches("bad", "Pending", restarts=1)

    change = {"spec": {"schedulingSpec": {"requeuing": {"pauseTimeInSeconds": 1}}}}
    await h.admin.patch(paused, change)
    await h.until("bad", lambda w: w["status"]["attempt"] >= 2)


async def test_only_the_last_twenty_transitions_are_kept(h, manager):
    await h.create(
        wrapper("bad", pod("p", runs(0, exit_code=1)), maxNumRequeuings=2, pauseTimeInSeconds=0)
    )
    status = (await h.reaches("bad", "Failed", restarts=2))["status"]
    assert (len(status["transitions"]), status["transitionCount"]) == (20, 22)


async def test_a_requeue_reruns_the_items_that_had_finished(h, manager):
    await h.create(wrapper("w", pod("quick", runs(0)), pod("slow", MANUAL), pauseTimeInSeconds=0))
    await h.until("w", lambda w: w.get("status", {}).get("endedItems"))
    first = await h.get("quick", POD)
    await h.play("slow", "Failed", exit_code=1)
    await h.reaches("w", "Running/created", restarts=1)
    assert (await h.get("quick", POD))["metadata"]["uid"] != first["metadata"]["uid"]


async def test_too_few_pods_at_the_deadline_is_a_failure_that_no_event_announces(h, manager):
    await h.create(wrapper("w", pod("a", schedulerName="none"), min_available=3, timeInSeconds=2))
    message = await h.waits("w", "Requeued")
    assert "expected pods 3 but found pods 0" in message


async def test_an_appwrapper_with_no_spec_reaches_running_created(h, manager):
    empty = wrapper("empty")
    del empty["spec"]
    await h.create(empty)
    assert story(await h.reaches("empty", "Running/created")) == START


async def test_a_job_completes_though_a_pod_failed_on_the_way(h, manager):
    await h.create(wrapper("w", job("j", MANUAL, parallelism=2, completions=2, backoffLimit=5)))

    async def started():
        return len(names := await h.names(POD)) == 2 and names

    first, second = await eventually(started)
    await h.play(first, "Failed", exit_code=1)
    await h.play(second, "Succeeded", exit_code=0)

    async def replaced():
        return set(await h.names(POD)) - {first, second}

    (third,) = await eventually(replaced)
    assert position(await h.get("w")) == "Running/created"
    await h.play(third, "Succeeded", exit_code=0)
    assert counts(await h.reaches("w", "Completed", restarts=0)) == {"failed": 1, "Succeeded": 2}


async def test_a_job_that_failed_for_good_requeues_with_its_own_cause(h, manager):
    await h.create(wrapper("w", job("j", runs(0, exit_code=1))))
    assert "Job j failed: BackoffLimitExceeded" in await h.waits("w", "Requeued")
    assert await h.names(JOB) == await h.names(POD) == []


async def test_a_success_stands_when_the_job_removes_itself(h, manager):
    brief = job("j", runs(0), parallelism=2, completions=2, ttlSecondsAfterFinished=0)
    await h.create(wrapper("w", brief, pod("p", MANUAL), min_available=3))
    await h.until("w", lambda w: w.get("status", {}).get("endedItems"))
    await h.gone("j", JOB)
    await h.play("p", "Running")
    await h.until("w", lambda w: counts(w) == {"running": 1})
    change = {"spec": {"schedulingSpec": {"requeuing": {"timeInSeconds": 0}}}}
    await h.admin.patch(await h.get("w"), change)
    await h.settle(manager)
    await h.play("p", "Succeeded", exit_code=0)
    await h.reaches("w", "Completed", restarts=0)


async def test_an_object_deleted_from_outside_requeues(h, manager):
    await h.create(wrapper("w", pod("p"), config_map("c")))
    await h.reaches("w", "Running/created")
    await h.admin.delete(config_map("c", namespace=h.namespace))
    assert "ConfigMap c was deleted" in await h.waits("w", "Requeued")


async def test_a_pod_that_exits_with_0_because_it_is_deleted_has_not_succeeded(h):
    held = pod("p", MANUAL | {SIM + "stuck": "true"})
    async with h.manager():
        await h.create(wrapper("w", held))
        await h.reaches("w", "Running/created")
        await h.play("p", "Running")
    await h.delete("p", POD)
    await h.play("p", "Succeeded", exit_code=0)
    async with h.manager():
        assert reasons(await h.reaches("w", "Running/deleting")) == [
            "Pod p was deleted by someone else"
        ]


async def test_removing_a_finished_item_does_not_pass_its_success_to_another(h, manager):
    await h.create(wrapper("w", pod("quick", runs(0)), pod("slow")))
    running = await h.until("w", lambda w: w.get("status", {}).get("endedItems"))
    await h.admin.patch(running, [{"op": "remove", "path": "/spec/resources/GenericItems/0"}])
    await h.settle(manager)
    assert position(await h.get("w")) == "Running/created"


async def test_a_failed_pod_that_the_gang_can_do_without_may_be_removed(h, manager):
    await h.create(wrapper("w", pod("bad", runs(0, 1)), pod("good", MANUAL), min_available=1))
    await h.until("w", lambda w: w.get("status", {}).get("endedItems"))
    await h.delete("bad", POD)
    await h.settle(manager)
    await h.play("good", "Succeeded")
    await h.reaches("w", "Completed", restarts=0)


async def test_an_error_reading_an_appwrapper_is_not_taken_for_its_absence(h, manager):
    find, failures = manager.client.find_as, [ServerError("etcd is away", code=500)] * 3

    async def unreliable(*args, **options):
        if failures:
            raise failures.pop()
        return await find(*args, **options)

    manager.client.find_as = unreliable
    await h.create(wrapper("w"))
    await h.reaches("w", "Running/created")
    assert failures == []


async def test_pods_of_a_namespace_that_we_do_not_serve_cause_no_errors(h):
    async with h.manager(namespaces=["kube-public"]) as manager:
        await h.create(pod("p", metadata={"labels": {"appwrapper.mcad.ibm.com": "w"}}))

        def reconciles(result):
            labels = {"controller": "appwrapper", "result": result}
            return manager.registry.get_sample_value("controller_runtime_reconcile_total", labels)

        await eventually(lambda: reconciles("success"))
        assert reconciles("error") == 0


async def test_pod_counts_share_one_write(h):
    async with h.manager({"appWrapper": {"podCountInterval": "3s"}}):
        await h.create(wrapper("w", *(pod(f"p{n}") for n in range(8))))
        running = await h.until("w", lambda w: counts(w) == {"running": 8})
    assert running["status"]["canrun"] is True
    assert len([w for w in h.writes() if w.subresource == "status"]) <= 4


async def test_the_legacy_finalizer_becomes_two_and_others_stay(h, manager):
    await h.create(wrapper("old", metadata={"finalizers": ["example.com/other", LEGACY]}))
    found = await h.reaches("old", "Running/created")
    assert found["metadata"]["finalizers"] == ["example.com/other", *FINALIZERS]


async def test_the_legacy_finalizer_does_not_hold_an_object_that_is_already_being_deleted(h):
    await h.create(wrapper("old", metadata={"finalizers": [LEGACY]}))
    await h.delete("old")
    async with h.manager():
        await h.gone("old")


@pytest.mark.parametrize(
    ("stored", "end", "restarts"),
    [
        ("Pending", "Running/created", 0),
        ("Running/dispatching", "Running/created", 0),
        ("Running/accepting", "Running/created", 0),
        ("Running/creating", "Running/created", 0),
        ("Running/deleting", "Running/created", 1),
        ("Running/deleted", "Running/created", 1),
        ("Failed/deleting", "Failed", 0),
        ("Failed/deleted", "Failed", 0),
    ],
)
async def test_a_new_manager_goes_on_from_any_stored_step(h, stored, end, restarts):
    created = await h.create(wrapper("w", pod("p"), pauseTimeInSeconds=0))
    state, _, step = stored.partition("/")
    status = {"state": state, "step": step, "restarts": 0}
    if step in ("creating", "deleting", "deleted"):
        status["dispatchTimestamp"] = created["metadata"]["creationTimestamp"]
    await h.admin.patch(created, {"status": status}, subresource="status")
    async with h.manager():
        await h.reaches("w", end, restarts=restarts)
    assert await h.names(POD) == (["p"] if state != "Failed" else [])
