"""A standby goes on from where the leader stopped."""

import anyio

from controller.testing import eventually
from reconcilers.task.adapter import TaskAdapter
from tests.batch.builders import MANUAL, pod, wrapper
from tests.batch.harness import POD, TASK
from tests.tasks.paper import in_phase, pod_of, task

ELECTING = {"leaderElect": True, "leaderElectionNamespace": "moorage-system"}
FOUR_GPUS = {"image": "example/job", "resources": {"limits": {"gpu": 4}}}


async def test_a_standby_keeps_what_runs_and_the_order_of_what_waits(h):
    async with h.manager(ELECTING) as leader:
        await eventually(lambda: leader.is_leader)
        async with h.manager(ELECTING) as standby:
            await h.create(wrapper("runs", pod("runs", MANUAL, gpus=4)))
            await h.create(task("also", MANUAL, container=FOUR_GPUS))
            running = await h.reaches("runs", "Running/created")
            await pod_of(h, "also")
            await h.create(wrapper("low", pod("low", MANUAL, gpus=4), priority=-2))
            await h.create(task("high", MANUAL, container=FOUR_GPUS, priority=-1))
            await h.waits("low")
            await in_phase(h, "high", "Queued")
            before = {each["metadata"]["uid"] for each in await h.list(POD)}

            leader.stop()
            await eventually(lambda: standby.is_leader)
            await h.settle(standby)
            assert {each["metadata"]["uid"] for each in await h.list(POD)} == before
            await h.play("runs", "Succeeded")
            done = await h.reaches("runs", "Completed")
            await pod_of(h, "high")
            await h.settle(standby)
            await h.waits("low")
    assert done["status"]["transitionCount"] == running["status"]["transitionCount"] + 1


async def test_a_stop_before_the_claims_are_put_waits_for_nothing(h, monkeypatch):
    def is_reconciling():
        labels = {"controller": "task-pod"}
        return manager.registry.get_sample_value("controller_runtime_active_workers", labels)

    monkeypatch.setattr(TaskAdapter, "restore", lambda *_: anyio.sleep_forever())
    await h.create(task("t", MANUAL))
    async with h.manager() as manager:
        await eventually(is_reconciling)
    assert "status" not in await h.get("t", TASK)
