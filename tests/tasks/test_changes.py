"""What its owner may change of a Task that is under way: `suspend` and `timeout`."""

import pytest

from controller.errors import Invalid
from tests.batch.builders import FOREVER, MANUAL, runs
from tests.batch.harness import POD, condition
from tests.tasks.paper import TASK, in_phase, pod_of, task
from tests.tasks.test_array import array, end, has_members

ALL_GPUS = {"image": "example/job", "resources": {"limits": {"gpu": 8}}}


async def change(h, name, **spec):
    await h.admin.patch(await h.get(name, TASK), {"spec": spec})


async def test_a_suspended_task_frees_its_nodes_and_spends_no_retry(h, manager):
    await h.create(task("t", MANUAL, container=ALL_GPUS))
    await pod_of(h, "t")
    await h.create(task("held", runs(0), suspend=True))
    await h.create(task("next", runs(0), container=ALL_GPUS))
    await change(h, "t", suspend=True)
    await in_phase(h, "t", "Suspended", step=None, attempt=1)
    await in_phase(h, "next", "Succeeded")
    await in_phase(h, "held", "Suspended", attempt=0, attempts=None)

    await change(h, "t", suspend=False)
    await h.play(await pod_of(h, "t", 1), "Succeeded")
    status = await in_phase(h, "t", "Succeeded", userFailures=None, systemFailures=None)
    assert condition({"status": status}, "Suspended")["status"] == "False"


async def test_a_suspended_array_keeps_its_results_and_runs_the_rest_again(h, manager):
    await h.create(array("a", MANUAL, 3, parallelism=2))
    await end(h, 0)
    await has_members(h, (0, 0), (1, 0), (2, 0))
    await change(h, "a", suspend=True)
    await in_phase(h, "a", "Suspended")
    await has_members(h, (0, 0))
    await change(h, "a", suspend=False)
    await end(h, 1)
    await end(h, 2)
    assert (await in_phase(h, "a", "Succeeded"))["array"]["succeededIndexes"] == "0-2"


@pytest.mark.slow
async def test_a_suspension_made_while_the_manager_is_down_stops_the_members(h):
    async with h.manager():
        await h.create(array("a", FOREVER, 2))
        await has_members(h, (0, 0), (1, 0))
    await change(h, "a", suspend=True)
    async with h.manager():
        await in_phase(h, "a", "Suspended")
        await has_members(h)


async def answer(h, name, wanted):
    def is_answered(task):
        return (condition(task, "TimeoutExtended") or {}).get("status") == wanted

    found = await h.until(name, is_answered, TASK)
    return found["status"], condition(found, "TimeoutExtended")["message"]


@pytest.mark.parametrize(
    "block", [{}, pytest.param({"array": {"size": 1}}, marks=pytest.mark.slow)]
)
async def test_a_timeout_is_raised_once_that_takes_nothing_reserved(h, block):
    half = {"image": "example/job", "resources": {"limits": {"gpu": 4}}}
    async with h.manager({"admission": {"holdAfter": "0s"}}):
        await h.create(task("t", FOREVER, container=half, timeout="1h", **block))
        await in_phase(h, "t", "Running")
        pods = await h.names(POD)
        await h.create(task("big", FOREVER, container=ALL_GPUS))
        await h.until("big", lambda big: "reservedStart" in big.get("status", {}), TASK)

        await change(h, "t", timeout="3h")
        status, why = await answer(h, "t", "False")
        assert f"it cannot run for 3h: its capacity is reserved for Task {h.namespace}/big" in why
        assert status["timeLimitSeconds"] == 3600

        await change(h, "t", timeout="1h")
        await h.until("t", lambda t: not condition(t, "TimeoutExtended"), TASK)
        await change(h, "t", timeout="3h")
        await answer(h, "t", "False")

        await h.delete("big", TASK)
        status, _ = await answer(h, "t", "True")
        assert status["timeLimitSeconds"] == 3 * 3600
        assert await h.names(POD) == pods
        await change(h, "t", timeout="2h")
        await h.until("t", lambda t: not condition(t, "TimeoutExtended"), TASK)

        with pytest.raises(Invalid, match="spec"):
            await change(h, "t", timeout="9999999h")
        await change(h, "t", timeout="1s")
        assert "Timeout" in (await in_phase(h, "t", "Failed"))["message"]


@pytest.mark.slow
@pytest.mark.parametrize("block", [{}, {"array": {"size": 1}}])
async def test_an_attempt_outlives_its_first_timeout_once_that_is_raised(h, manager, block):
    await h.create(task("t", runs(12), timeout="8s", **block))
    await in_phase(h, "t", "Running")
    await change(h, "t", timeout="1h")
    await in_phase(h, "t", "Succeeded")
