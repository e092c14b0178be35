"""The attempt loop, by way of the pod plugin, on the real control plane."""

import anyio

from controller.errors import Forbidden
from tests.batch.builders import FOREVER, MANUAL, SIM, pod, runs, wrapper
from tests.batch.harness import EVENT, POD, condition, container_status, reasons
from tests.tasks.paper import TASK, in_phase, pod_of, task

STUCK = FOREVER | {SIM + "stuck": "true"}


def with_gpus(count):
    return {"image": "example/job", "resources": {"limits": {"gpu": count}}}


def codes(status):
    return [each.get("error", {}).get("code") for each in status["attempts"]]


async def test_a_task_succeeds_on_its_second_attempt_and_keeps_only_that_pod(h, manager):
    await h.create(task("t", MANUAL, retries=1))
    first = await pod_of(h, "t")
    ended = container_status({"terminated": {"exitCode": 3, "message": "no data"}}, first)
    await h.play(first, "Failed", containerStatuses=[ended])
    second = await pod_of(h, "t", 1)
    assert await h.names(POD) == [second]
    running = container_status({"running": {}}, second)
    await h.play(second, "Running", containerStatuses=[running])
    assert second in (await in_phase(h, "t", "Running"))["logs"][0]["uri"]
    await h.play(second, "Succeeded")

    status = await in_phase(h, "t", "Succeeded", attempt=1, step=None, error=None)
    failed = status["attempts"][0]
    assert (failed["exitCode"], failed["node"], failed["log"]) == (3, "node", "no data")
    assert failed["error"]["kind"] == "User"
    assert condition({"status": status}, "Complete")["status"] == "True"
    assert await h.names(POD) == [second]
    assert [e["reason"] for e in await h.list(EVENT) if e["regarding"]["kind"] == "Task"] == [
        "Retrying"
    ]

    await h.settle(manager)
    before = h.writes()
    async with h.manager() as successor:
        await h.settle(successor)
    assert h.writes() == before


async def test_kubectl_can_print_a_task_whose_log_has_control_characters(h, manager):
    await h.create(task("t", MANUAL))
    name = await pod_of(h, "t")
    ended = container_status({"terminated": {"exitCode": 3, "message": "é\x7f\x9b\uffff"}}, name)
    await h.play(name, "Failed", containerStatuses=[ended])
    status = await in_phase(h, "t", "Failed")
    assert status["attempts"][0]["log"] == "é\ufffd\ufffd\ufffd"
    printed = h.sandbox.kubectl("get", "task/t", "-n", h.namespace, "-o", "yaml")
    assert "phase: Failed" in printed.stdout


async def test_the_users_budget_is_retries_plus_one(h, manager):
    await h.create(task("t", runs(0, exit_code=1), retries=1))
    status = await in_phase(h, "t", "Failed", attempt=1, step=None)
    assert condition({"status": status}, "Failed")["status"] == "True"
    assert await h.names(POD) == [status["attempts"][-1]["pod"]]


async def test_the_system_has_a_budget_of_its_own(h):
    async with h.manager({"task": {"systemRetries": 2}}):
        await h.create(task("t", MANUAL))
        await h.play(await pod_of(h, "t"), "Failed", reason="Evicted")
        for number in (1, 2):
            name = await pod_of(h, "t", number)
            await in_phase(h, "t", "Queued", step="created", attempt=number)
            await h.delete(name, POD, grace_period=0)
        status = await in_phase(h, "t", "Failed", systemFailures=3, userFailures=None)
    assert codes(status)[0] == "Interrupted"
    assert set(codes(status)[1:]) <= {"ResourceDeletedExternally", "UnexpectedObjectDeletion"}


async def test_a_timeout_ends_an_attempt_and_the_next_waits_for_its_pod_to_go(h, manager):
    await h.create(task("t", STUCK, timeout="3s", retries=1))
    first = await pod_of(h, "t")
    assert codes(await in_phase(h, "t", "Queued", step="stopping")) == ["Timeout"]
    await h.settle(manager)
    assert await h.names(POD) == [first]
    await h.delete(first, POD, grace_period=0)
    await pod_of(h, "t", 1)


async def test_a_pod_that_will_not_stop_is_forced(h):
    async with h.manager({"task": {"forceDeletionAfter": "1s"}}):
        created = await h.create(task("t", STUCK))
        await in_phase(h, "t", "Running")
        await h.admin.patch(created, {"spec": {"abort": True}})
        status = await in_phase(h, "t", "Aborted", step=None)
    assert condition({"status": status}, "Failed")["reason"] == "Aborted"
    assert await h.names(POD) == []


async def test_a_waiting_task_says_why_can_be_aborted_and_goes_after_its_time_to_live(h, manager):
    created = await h.create(task("t", container=with_gpus(9)))
    assert "9 free nvidia.com/gpu" in (await in_phase(h, "t", "Queued"))["message"]
    await h.admin.patch(created, {"spec": {"abort": True}})
    await in_phase(h, "t", "Aborted", attempts=None)
    await h.admin.patch(created, {"spec": {"ttlAfterFinished": "1s"}})
    await h.gone("t", TASK)
    assert await h.names(POD) == []


async def test_a_helper_is_stopped_when_the_primary_ends_and_the_logs_stay(h, manager):
    containers = [
        {"name": "helper", "image": "example/job", "command": ["sleep", "infinity"]},
        {"name": "main", "image": "example/job", "command": ["sleep", "0.2"]},
    ]
    await h.create(
        task("t", podTemplate={"spec": {"containers": containers}}, primaryContainer="main")
    )
    await in_phase(h, "t", "Succeeded", step=None)
    await h.until(await pod_of(h, "t"), lambda p: p["status"]["phase"] == "Failed", POD)
    await h.settle(manager)
    await in_phase(h, "t", "Succeeded")


async def test_a_pod_that_failed_while_pending_is_deleted(h, manager):
    await h.create(task("t", MANUAL, retries=5))
    name = await pod_of(h, "t")
    waiting = container_status({"waiting": {"reason": "InvalidImageName"}}, name)
    await h.play(name, "Pending", containerStatuses=[waiting])
    status = await in_phase(h, "t", "Failed", attempt=0, step=None)
    assert "InvalidImageName" in status["error"]["code"]
    assert await h.names(POD) == []


async def test_a_spec_that_cannot_run_fails_at_once_though_it_would_wait_and_spends_no_retry(
    h, manager
):
    large = with_gpus(9)
    cases = {
        "quantity": ({"container": with_gpus("4GB")}, "BadTaskSpecification", "4GB"),
        "template": (
            {"podTemplateName": "absent"},
            "BadTaskSpecification",
            "no PodTemplate absent",
        ),
        "mount": (
            {"container": large | {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}},
            "BadTaskFormat",
            "volumeMounts",
        ),
        "typo": ({"volumes": [{"name": "v", "emptyDirr": {}}]}, "BadTaskFormat", "emptyDirr"),
    }
    for name, (spec, _, _) in cases.items():
        await h.create(task(name, retries=3, **spec))
    for name, (_, code, words) in cases.items():
        error = (await in_phase(h, name, "Failed", attempt=0, step=None))["error"]
        assert (error["code"], words in error["message"]) == (code, True), error
    assert await h.names(POD) == []


def refuse_pods(manager, refusals):
    """With the first of these messages, for as long as there is one. Dry runs still pass."""
    create = manager.client.create

    async def refusing(obj, **options):
        if refusals and obj["kind"] == "Pod" and not options.get("dry_run"):
            raise Forbidden(refusals[0], code=403)
        return await create(obj, **options)

    manager.client.create = refusing


async def test_a_403_after_the_check_is_the_users_failure_but_a_quota_is_waited_for(h, manager):
    refuse_pods(manager, refusals := ["pods is forbidden: not today"])
    await h.create(task("denied"))
    assert (await in_phase(h, "denied", "Failed"))["error"]["code"] == "RuntimeFailure"

    refusals[0] = "pods is forbidden: exceeded quota: q"
    created = await h.create(task("t", runs(0)))
    await in_phase(h, "t", "WaitingForResources", message=refusals[0])
    refusals.clear()
    await h.admin.patch(created, {"spec": {"priority": 1}})
    await in_phase(h, "t", "Succeeded", attempt=0)


async def test_a_base_template_lies_under_the_pod(h, manager):
    base = {"spec": {"containers": [{"name": "default", "image": "x", "workingDir": "/work"}]}}
    await h.create(
        {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "base"}, "template": base}
    )
    await h.create(task("t", podTemplateName="base"))
    (container,) = (await h.get(await pod_of(h, "t"), POD))["spec"]["containers"]
    assert (container["image"], container["workingDir"]) == ("example/job", "/work")


async def test_a_manager_that_dies_after_creating_leaves_one_pod_and_spends_nothing(h):
    await h.create(task("t", runs(0)))
    doomed = h.build()
    create = doomed.client.create
    with anyio.CancelScope() as life:

        async def create_and_die(obj, **options):
            await create(obj, **options)
            life.cancel()
            await anyio.sleep_forever()

        doomed.client.create = create_and_die
        await doomed.run()
    async with h.manager():
        await in_phase(h, "t", "Succeeded", attempt=0)
    assert len(await h.names(POD)) == 1


async def test_tasks_and_appwrappers_share_one_queue_across_a_restart(h):
    await h.create(wrapper("low", pod("low", MANUAL, gpus=8), priority=1))
    await h.create(task("high", MANUAL, container=with_gpus(8), priority=3))
    await h.create(task("lowest", MANUAL, container=with_gpus(8)))
    async with h.manager():
        high = await pod_of(h, "high")
        await h.waits("low")
    async with h.manager():
        await h.play(high, "Succeeded")
        await h.reaches("low", "Running/created")
        await in_phase(h, "lowest", "Queued", step=None)
        await h.play("low", "Succeeded")
        await pod_of(h, "lowest")
    assert reasons(await h.get("low")) == []


async def test_either_can_preempt_the_other_and_neither_spends_a_retry(h, manager):
    await h.create(wrapper("w", pod("w", gpus=8), pauseTimeInSeconds=0))
    await h.reaches("w", "Running/created")
    await h.create(task("t", FOREVER, container=with_gpus(8), priority=5))
    await in_phase(h, "t", "Running")
    waiting = await h.reaches("w", "Pending", restarts=0)
    assert reasons(waiting) == [f"preempted by Task {h.namespace}/t, of priority 5"]

    await h.admin.patch(waiting, {"spec": {"priority": 9}})
    await h.reaches("w", "Running/created", restarts=0)
    status = await in_phase(h, "t", "Queued", attempt=1, userFailures=None, systemFailures=None)
    assert codes(status) == ["Preempted"]
    await h.delete("w")
    await in_phase(h, "t", "Running", attempt=1)


async def test_deleting_a_waiting_task_frees_its_place(h):
    await h.create(pod("small", gpus=1, nodeName="node"))
    async with h.manager({"admission": {"holdAfter": "0s"}}):
        await h.create(task("big", container=with_gpus(8), priority=1))
        await h.until("big", lambda t: t.get("status", {}).get("holdTimestamp"), TASK)
        await h.create(wrapper("w", pod("w", gpus=1)))
        assert "reserved for Task" in await h.waits("w")
        await h.delete("big", TASK)
        await h.reaches("w", "Running/created")


async def test_one_victim_is_enough_however_long_it_had_been_running(h, manager):
    for name in ("one", "two"):
        created = await h.create(task(name, STUCK, container=with_gpus(4)))
        await in_phase(h, name, "Running")
        long_ago = {"status": {"startTime": "2020-01-01T00:00:00Z"}}
        await h.admin.patch(created, long_ago, subresource="status")
    await h.create(task("urgent", container=with_gpus(4), priority=5))
    await in_phase(h, "urgent", "Queued")
    await h.settle(manager)
    steps = [(await h.get(name, TASK))["status"]["step"] for name in ("one", "two")]
    assert sorted(steps) == ["created", "stopping"]


async def test_the_last_pod_to_time_out_is_stopped_and_kept_for_its_log(h, manager):
    created = await h.create(task("t", FOREVER, timeout="1h"))
    await in_phase(h, "t", "Running")
    long_ago = {"status": {"startTime": "2020-01-01T00:00:00Z"}}
    await h.admin.patch(created, long_ago, subresource="status")
    (record,) = (await in_phase(h, "t", "Failed", step=None))["attempts"]
    assert (record["error"]["code"], record["node"]) == ("Timeout", "node")
    await h.until(record["pod"], lambda p: p["status"]["phase"] == "Failed", POD)


async def test_a_task_that_a_quota_keeps_refusing_gives_its_capacity_back(h):
    async def over_quota(obj, **options):
        if obj["metadata"].get("labels", {}).get("moorage.dev/task") == "t" and not first:
            raise Forbidden("pods is forbidden: exceeded quota: q", code=403)
        first.clear()
        return await create(obj, **options)

    async with h.manager({"admission": {"startTimeout": "1s"}}) as manager:
        create, first, manager.client.create = manager.client.create, ["check"], over_quota
        await h.create(task("t", container=with_gpus(8)))
        status = await in_phase(h, "t", "Queued", requeueReason="NotStarted", userFailures=None)
        assert "exceeded quota: q" in status["message"]
        await h.create(task("other", runs(0), container=with_gpus(8)))
        await in_phase(h, "other", "Succeeded")
