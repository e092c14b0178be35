"""The users of a soak. Each submits a random job, checks how it ends, and deletes it.

An attempt that is being evicted may succeed and still run again. So only jobs that never end can
be evicted here: they alone have a low priority, or belong to the team that borrows.
"""

import anyio

from controller import Kind
from controller.testing import eventually
from tests.batch.builders import FOREVER, config_map, job, pod, runs, wrapper
from tests.batch.harness import position
from tests.faults.scenarios import AT_ONCE, gpus
from tests.faults.witness import record_of
from tests.queued.jobs import queued_job
from tests.tasks.paper import task
from tests.tasks.test_array import array

PATIENCE_S = 600
_SIZES = 1, 1, 2, 4
_ENDS = "Completed", "Complete", "Succeeded", "Failed", "Aborted"


def _endless(rng, name, priority):
    size = rng.choice(_SIZES)
    gang = {"gpus": 1, "parallelism": size, "completions": size, "completionMode": "Indexed"}
    return rng.choice(
        [
            wrapper(name, pod(name, FOREVER, gpus=size), priority=priority, **AT_ONCE),
            wrapper(name, job(name, FOREVER, **gang), priority=priority, **AT_ONCE),
            task(name, FOREVER, container=gpus(size), priority=priority),
            array(name, FOREVER, size, gpus(1), {"priority": priority}),
            queued_job(name, FOREVER, priority=priority, **gang),
        ]
    )


def _finite(rng, name):
    """Jobs to submit together, each with how it must end."""
    size, seconds = rng.choice(_SIZES), round(rng.uniform(0, 2), 1)
    fine, failing = runs(seconds), runs(seconds, 1)
    gang = {"gpus": 1, "parallelism": size, "completions": size, "completionMode": "Indexed"}
    second = task(f"{name}-next", fine, container=gpus(1), after=[name])
    once_more = {"maxNumRequeuings": 1, **AT_ONCE}
    return rng.choice(
        [
            [(wrapper(name, pod(name, fine, gpus=size), **AT_ONCE), "Completed")],
            [(wrapper(name, config_map(name), job(name, fine, **gang), **AT_ONCE), "Completed")],
            [(wrapper(name, pod(name, failing, gpus=size), **once_more), "Failed")],
            [(wrapper(name, pod(name, gpus=1, schedulerName="absent"), **AT_ONCE), "NotStarted")],
            [(task(name, fine, container=gpus(size)), "Succeeded"), (second, "Succeeded")],
            [(task(name, failing, container=gpus(size), retries=1), "Failed"), (second, "Failed")],
            [(array(name, fine, 4, gpus(1), {"timeout": "20m"}), "Succeeded")],  # It may backfill.
            [(array(name, failing, 2, gpus(1), {"retries": 1}, failFast=False), "Failed")],
            [(queued_job(name, fine, **gang), "Complete")],
            [(queued_job(name, failing, gpus=size), "Failed")],
        ]
    )


def _state(found):
    status = found.get("status", {})
    if found["kind"] == "Job":
        return next((c["type"] for c in status.get("conditions", ()) if c["type"] in _ENDS), None)
    return status.get("phase") or position(found)


async def _read(h, created):
    return await h.get(created["metadata"]["name"], Kind(created["apiVersion"], created["kind"]))


class Submitters:
    def __init__(self, witness):
        self.witness, self.is_over, self.count = witness, anyio.Event(), 0

    async def own(self, h, rng):
        """For the team that stays within its guarantee."""
        while not self.is_over.is_set():
            if rng.random() < 0.2:
                await self._run_a_while(h, rng, _endless(rng, self._name(), -1))
            else:
                await self._run_to_the_end(h, _finite(rng, self._name()))

    async def borrow(self, h, rng):
        while not self.is_over.is_set():
            await self._run_a_while(h, rng, _endless(rng, self._name(), rng.choice([0, 1])))

    def _name(self):
        self.count += 1
        return f"job-{self.count}"

    async def _run_a_while(self, h, rng, written):
        created = await h.create(written)
        await anyio.sleep(rng.uniform(0, 20))
        found = await _read(h, created)
        assert _state(found) not in _ENDS, found
        if created["kind"] == "Task" and rng.random() < 0.5:
            await h.admin.patch(created, {"spec": {"abort": True}})
            await self._ends(h, created, "Aborted")
        await self._delete(h, created)

    async def _run_to_the_end(self, h, jobs):
        created = [(await h.create(written), wanted) for written, wanted in jobs]
        for each, wanted in created:
            await self._ends(h, each, wanted)
        for each, _ in created:
            await self._delete(h, each)

    async def _ends(self, h, created, wanted):
        name = created["metadata"]["name"]

        async def outcome():
            await anyio.sleep(0.5)
            if wanted == "NotStarted" and name in self.witness.happened[wanted]:
                return wanted
            found = await _read(h, created)
            assert _state(found) in _ENDS, (name, record_of(found))
            return _state(found)

        assert await eventually(outcome, timeout=PATIENCE_S) == wanted, await _read(h, created)
        self.witness.happened[f"{created['kind']} {wanted}"].add(name)
        if wanted == "Failed" and "after" in created["spec"]:
            self.witness.happened["failed dependency"].add(name)

    async def _delete(self, h, created):
        self.witness.check_job(await _read(h, created))
        await h.admin.delete(created)
