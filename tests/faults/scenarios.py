"""Scenarios for jobs. Each must have the same outcome, at whichever write the manager crashes."""

from contextlib import asynccontextmanager
from functools import partial

import anyio

from controller import Kind
from controller.testing import Relay, eventually
from moorage import wiring
from moorage.settings import Settings
from tests.batch.builders import FOREVER, GPU, MANUAL, config_map, job, pod, runs, wrapper
from tests.batch.harness import JOB, NODE, POD, REPORT, TASK, WRAPPER, position
from tests.batch.pins import HELD, held_pod, release
from tests.faults.witness import add_team, assert_clean_teardown, witnessing
from tests.queued.jobs import (
    GATE,
    RACK,
    SUSPENDED,
    in_state,
    play_all,
    queued_job,
    queued_pod,
    running_pods,
    waits,
)
from tests.tasks.paper import in_phase, pod_of, task
from tests.tasks.test_array import array, end

KINDS = [
    {"kind": "Pod", "plural": "pods"},
    {"kind": "ConfigMap", "plural": "configmaps"},
    {"group": "batch", "kind": "Job", "plural": "jobs"},
]
SETTINGS = {
    "admission": {"strandedAfter": "1s"},
    "appWrapper": {"allowedKinds": KINDS},
    "task": {"array": {"keptSucceeded": 1}},
}
AT_ONCE = {"pauseTimeInSeconds": 0}


def gpus(count):
    return {"image": "example/job", "resources": {"limits": {"gpu": count}}}


async def success(h, witness):
    generated = pod("", runs(0), gpus=4)
    generated["metadata"] = {"generateName": "a-", "annotations": runs(0)}
    await h.create(wrapper("a", config_map("a"), job("a", runs(0), gpus=4), generated))
    await h.reaches("a", "Completed", restarts=0)
    assert (witness.runs_of("a"), len(await h.names(POD))) == (1, 3)


async def requeue(h, witness):
    await h.create(wrapper("a", pod("a", MANUAL, gpus=8), **AT_ONCE))
    await h.play("a", "Failed", 1)
    await h.reaches("a", "Running/created", restarts=1)
    await h.play("a", "Succeeded")
    await h.reaches("a", "Completed", restarts=1)
    assert witness.runs_of("a") == 2


async def failure(h, witness):
    await h.create(wrapper("a", pod("a", runs(0, 1), gpus=8), maxNumRequeuings=1, **AT_ONCE))
    await h.reaches("a", "Failed", restarts=1)
    assert witness.runs_of("a") == 2


async def preemption(h, witness):
    await h.create(wrapper("a", pod("a", FOREVER, gpus=4), **AT_ONCE))
    await h.create(task("t", FOREVER, container=gpus(2)))
    await h.create(array("s", FOREVER, 1, gpus(2)))
    await h.reaches("a", "Running/created")
    await pod_of(h, "t")
    await eventually(lambda: witness.runs_of("s", "0"))
    await h.create(wrapper("urgent", pod("urgent", runs(0), gpus=8), priority=1))
    await h.reaches("urgent", "Completed", restarts=0)
    await pod_of(h, "t", 1)
    await eventually(lambda: (witness.runs_of("a"), witness.runs_of("s", "0")) == (2, 2))
    await h.reaches("a", "Running/created", restarts=0)


async def queueing(h, witness):
    for name in "abc":  # A Job's pod comes late, so for a while its GPUs are only reserved.
        await h.create(wrapper(name, job(name, runs(0), gpus=8)))
    for name in "abc":
        await h.reaches(name, "Completed", restarts=0)


async def deletion(h, witness):
    await h.create(wrapper("a", config_map("a"), job("a", FOREVER, gpus=8)))
    await h.reaches("a", "Running/created")
    await h.delete("a")
    await h.gone("a")


async def task_retry(h, witness):
    await h.create(task("a", runs(0, 1), container=gpus(8), retries=1))
    await in_phase(h, "a", "Failed", attempt=1, userFailures=2, step=None)
    assert witness.runs_of("a") == 2


async def pytorch(h, witness):
    await h.create(task("a", runs(0), container=gpus(4), pytorch={"nodes": 2}))
    await in_phase(h, "a", "Succeeded", attempt=0, step=None)
    assert (witness.runs_of("a"), await h.names(Kind("v1", "Service"))) == (1, [])


async def abort(h, witness):
    await h.create(task("a", FOREVER, container=gpus(4)))
    await h.create(array("s", FOREVER, 3, gpus(2), parallelism=2))
    await pod_of(h, "a")
    await eventually(lambda: witness.runs_of("s", "1"))
    for name in "as":
        await h.admin.patch(await h.get(name, TASK), {"spec": {"abort": True}})
        await in_phase(h, name, "Aborted", step=None)
    await eventually(lambda: not witness.is_busy)


async def sweep(h, witness):
    await h.create(array("s", MANUAL, 3, gpus(4), {"retries": 1}))
    for index, retry, code in ((0, 0, 0), (1, 0, 1), (1, 1, 0), (2, 0, 0)):
        await end(h, index, retry, code, name="s")
    await in_phase(h, "s", "Succeeded", step=None)
    assert [witness.runs_of("s", index) for index in "012"] == [1, 2, 1]


async def refused_pin(h, witness):
    """A stranger takes the node between a pin and its binding. The Job has no retry to spend."""
    await h.create(wrapper("a", job("a", runs(0), gpus=8, pod=HELD)))
    refused = await held_pod(h)
    await h.create(pod("stranger", gpus=1, nodeName="node"))
    await h.until("stranger", lambda found: found["status"]["phase"] == "Running", POD)
    await release(h, refused)
    await h.gone(refused["metadata"]["name"], POD)
    await h.delete("stranger", POD, grace_period=0)
    await release(h, await held_pod(h))
    found = await h.reaches("a", "Completed", restarts=0)
    assert found["status"]["attempt"] == 1


async def reservation(h, witness):
    """The job that has reserved goes first, and no usage that was on record is lost."""

    async def gpu_hours(held):
        def holds(report):
            return "usage" in report and report["usage"]["held"].get(GPU) == held

        usage = (await h.until("moorage", holds, REPORT))["usage"]
        return sum(day.get(GPU, 0) for day in usage["hours"].values())

    await h.create(wrapper("a", pod("a", MANUAL, gpus=4)))
    await h.reaches("a", "Running/created")
    await h.create(wrapper("big", pod("big", MANUAL, gpus=8)))
    await h.until("big", lambda found: found.get("status", {}).get("holdTimestamp"))
    await h.create(wrapper("later", pod("later", gpus=1)))
    assert "reserved for AppWrapper" in await h.waits("later")
    before = await gpu_hours(held=4)
    await h.play("a", "Succeeded")
    await h.reaches("big", "Running/created", restarts=0)
    assert await gpu_hours(held=8) >= before  # they may fall in the same second
    assert witness.runs_of("later") == 0


async def labelled_job(h, witness):
    """Its second attempt changes its template, which takes a write of its status first."""
    node = await h.admin.get(NODE, "node")
    await h.admin.patch(node, {"metadata": {"labels": {RACK: "first"}}})
    await h.create(queued_job("a", MANUAL, gpus=8, notes={"topology_required": RACK}))
    await play_all(h, "a", "Running")
    await h.create(queued_job("urgent", MANUAL, gpus=8, priority=1))
    await play_all(h, "urgent", "Running")
    await h.admin.patch(node, {"metadata": {"labels": {RACK: "second"}}})
    await waits(h, "a")
    await play_all(h, "urgent", "Succeeded")
    await in_state(h, "a", "Running", attempt=2)
    await play_all(h, "a", "Succeeded")
    assert not (await in_state(h, "a", "Succeeded"))["status"].get("failed")
    assert (witness.runs_of("a"), witness.runs_of("urgent")) == (2, 1)


async def labelled_pod(h, witness):
    """A pod whose job is gone becomes a job of its own, and is preempted."""
    stray = {"labels": {"moorage.dev/queued": "job", "moorage.dev/run": "gone"}}
    await h.create(pod("a", gpus=8, metadata=stray, schedulingGates=GATE))
    await h.until("a", lambda found: found["status"]["phase"] == "Running", POD)
    await h.create(queued_pod("urgent", runs(0), gpus=8, priority=1))
    await in_state(h, "urgent", "Succeeded", POD)
    await h.gone("a", POD)
    await eventually(lambda: witness.runs_of("urgent") == 1)


async def owners_suspension(h, witness):
    await h.create(queued_job("a", gpus=8))
    await running_pods(h, "a", 1)
    await h.admin.patch(await h.get("a", JOB), {"spec": {"suspend": True}})
    held = await in_state(h, "a", "Suspended")
    await h.admin.patch(held, {"metadata": {"annotations": {SUSPENDED: None}}})
    await in_state(h, "a", "Running", attempt=2)
    await eventually(lambda: witness.runs_of("a") == 2)


async def pipeline(h, witness):
    """The first step is deleted as it ends, and the second is suspended once."""
    await h.create(task("b", MANUAL, container=gpus(8), after=["a"]))
    await h.create(task("a", runs(0), container=gpus(8), ttlAfterFinished="0s"))
    await pod_of(h, "b")
    await h.gone("a", TASK)
    await h.admin.patch(await h.get("b", TASK), {"spec": {"suspend": True}})
    await in_phase(h, "b", "Suspended", step=None)
    await h.admin.patch(await h.get("b", TASK), {"spec": {"suspend": False}})
    await h.play(await pod_of(h, "b", 1), "Succeeded")
    await in_phase(h, "b", "Succeeded", userFailures=None, systemFailures=None, step=None)
    assert (witness.runs_of("a"), witness.runs_of("b")) == (1, 2)


async def lapsed_reservation(h, witness):
    """Nobody can tell when the reserved node will be free, so in the end a later job gets in."""
    await h.create(wrapper("a", pod("a", FOREVER, gpus=4)))
    await h.reaches("a", "Running/created")
    await h.create(wrapper("big", pod("big", FOREVER, gpus=8)))
    await eventually(lambda: witness.happened["reservation"])
    await h.create(wrapper("later", pod("later", runs(0), gpus=4)))
    await h.reaches("later", "Completed", restarts=0)
    assert (witness.runs_of("a"), witness.runs_of("big")) == (1, 0)


async def no_start(h, witness):
    """A job whose pod no scheduler takes gives its capacity back."""
    await h.create(wrapper("a", pod("a", gpus=8, schedulerName="absent")))
    await eventually(lambda: witness.runs_of("a"))
    await h.create(task("next", runs(0), container=gpus(8)))
    await in_phase(h, "next", "Succeeded", userFailures=None, systemFailures=None)
    await eventually(lambda: "a" in witness.happened["NotStarted"])


async def reclaim(h, witness, other):
    """Three of four borrowers have to go, and the fourth stays wherever the manager dies."""

    def runs_of_borrowers():
        return sorted([*map(witness.runs_of, "abc"), witness.runs_of("s", "0")])

    await add_team(witness, h, guarantee=6, limit=6)
    await other.create(wrapper("a", pod("a", FOREVER, gpus=2), **AT_ONCE))
    await other.create(task("b", FOREVER, container=gpus(2)))
    await other.create(queued_job("c", gpus=2))
    await other.create(array("s", FOREVER, 1, gpus(2)))
    await eventually(lambda: runs_of_borrowers() == [1, 1, 1, 1])
    await h.create(wrapper("owner", pod("owner", runs(0), gpus=6)))
    await h.reaches("owner", "Completed", restarts=0)
    await eventually(lambda: runs_of_borrowers() == [1, 2, 2, 2])
    assert witness.happened["Reclaimed"]


async def limit(h, witness, other):
    """Half of the node stays idle. A Job's pod comes late, so for a while it is only promised."""
    await add_team(witness, h, other, limit=4)
    await h.create(wrapper("a", job("a", MANUAL, gpus=4)))
    await h.reaches("a", "Running/created")
    await other.create(queued_job("b", runs(0), gpus=4))
    await other.create(array("s", runs(0), 2, gpus(3)))
    await waits(other, "b", saying="from the limit of its Queue")
    await play_all(h, "a", "Succeeded")
    await h.reaches("a", "Completed", restarts=0)
    await in_state(other, "b", "Succeeded")
    await in_phase(other, "s", "Succeeded", step=None)


OWN_SETTINGS = {
    reservation: {"admission": {"holdAfter": "0s", "reportInterval": "1s"}},
    lapsed_reservation: {"admission": {"holdAfter": "0s", "holdFor": "2s"}},
    no_start: {"admission": {"idleTimeout": "2s"}},
    reclaim: {"admission": {"reportInterval": "1s"}},
    limit: {"admission": {"reportInterval": "1s"}},
}
SCENARIOS = [
    *(success, requeue, failure, preemption, queueing, deletion, task_retry, abort, sweep),
    *(refused_pin, reservation, labelled_job, labelled_pod, owners_suspension, pipeline, pytorch),
    *(lapsed_reservation, no_start),
]
WITH_TWO_NAMESPACES = [reclaim, limit]


@asynccontextmanager
async def crash_and_restart(start, upstream, write, after, *, meanwhile=None):
    """Runs a manager that crashes at that write to `upstream`, and then a new one."""

    async def run_managers():
        async with anyio.create_task_group() as first:
            first.start_soon(start(relay.connection).run)
            await relay.crashed.wait()
            first.cancel_scope.cancel()
        if meanwhile:
            await meanwhile()
        await start(upstream).run()

    async with Relay(upstream) as relay, anyio.create_task_group() as tasks:
        relay.crash_at(write, after=after)
        tasks.start_soon(run_managers)
        yield relay
        tasks.cancel_scope.cancel()


def manager_of(h, settings, connection, other=None):
    namespaces = [each.namespace for each in (h, other) if each]
    validated = Settings.model_validate(settings)
    return wiring.build(validated, connection=connection, namespaces=namespaces)


def crashing(h, write, after, settings=None, other=None, **options):
    start = partial(manager_of, h, SETTINGS | (settings or {}), other=other)
    return crash_and_restart(start, h.account, write, after, **options)


async def survives(h, scenario, write, after, other=None):
    """Returns whether the scenario came as far as that write."""
    async with (
        witnessing(h, other=other) as witness,
        crashing(h, write, after, OWN_SETTINGS.get(scenario), other) as relay,
    ):
        await (scenario(h, witness, other) if other else scenario(h, witness))
        reached = relay.writes >= write
        await assert_clean_teardown(witness, h)
    return reached


async def survives_a_deletion(h, write, after):
    """The job is deleted while no manager runs, in whatever step the crash has left it."""

    async def is_over():
        found = await h.admin.find(WRAPPER, "a", namespace=h.namespace)
        return found is None or position(found) == "Failed"

    async def delete():
        await h.admin.delete(created, missing_ok=True)

    items = config_map("a"), pod("a", runs(0, 1), gpus=8)
    async with witnessing(h) as witness:
        created = await h.create(wrapper("a", *items, maxNumRequeuings=1, **AT_ONCE))
        async with crashing(h, write, after, meanwhile=delete) as relay:
            await eventually(is_over)
            reached = relay.writes >= write
            await assert_clean_teardown(witness, h)
    return reached


async def at_every_write(attempt):
    """Returns how many crashes it took."""
    crashes = 0
    for write in range(1, 1000):
        reached = []
        for after in (False, True):
            try:
                reached.append(await attempt(write, after))
            except BaseException as error:
                error.add_note(f"with a crash {'after' if after else 'before'} write {write}")
                raise
        crashes += sum(reached)
        if not any(reached):
            assert crashes
            return crashes
    raise AssertionError("it never stops writing")
