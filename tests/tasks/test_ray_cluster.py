"""The Ray plugin against a real API server. The tests play KubeRay."""

import pytest

from controller.errors import Invalid
from controller.testing import eventually
from tests.batch.builders import stand_in_crd
from tests.tasks.kuberay import CURRENT, EVERYTHING, ROWS, job_status
from tests.tasks.paper import TASK, in_phase, task

ENDED = {"SUCCESS": "Succeeded", "RETRYABLE_FAILURE": "Failed", "PERMANENT_FAILURE": "Failed"}


async def test_the_server_refuses_a_bad_block_and_names_the_field(cluster):
    await cluster.create(task("good", ray=EVERYTHING))
    for groups, problem in [
        ([{"name": "a", "replicas": -1}], r"\[0\]\.replicas"),
        ([{"name": "a", "minReplicas": 2, "maxReplicas": 1}], r"\[0\]\.minReplicas"),
        ([{"name": "Not a label"}], r"\[0\]\.name"),
        ([{"name": "a"}, {"name": "a"}], ".*a name of its own"),
    ]:
        with pytest.raises(Invalid, match=rf"spec\.ray\.workerGroups{problem}"):
            await cluster.create(task("bad", ray={"workerGroups": groups}))


async def test_a_task_follows_its_ray_job_through_every_status(h):
    async def report(name, *status):
        labels = {"moorage.dev/task": name}
        (job,) = await eventually(
            lambda: h.admin.list(CURRENT, namespace=h.namespace, labels=labels)
        )
        patch = dict.fromkeys(job.get("status", ())) | job_status(*status)
        await h.admin.patch(job, {"status": patch})

    await h.install(stand_in_crd("ray.io", "RayJob", "rayjobs"))
    async with h.manager({"task": {"systemRetries": 0}}):
        await h.create(task("live", ray={"workerGroups": [{"name": "a"}]}))
        for *status, state, _ in ROWS:
            if state in ENDED:
                continue
            # Each row starts from another phase, so that it is seen to have had an effect.
            before = "Running" if state == "INITIALIZING" else "Initializing"
            await report("live", before)
            await in_phase(h, "live", before)
            await report("live", *status)
            if state == "UNCHANGED":
                shown = await h.until(
                    "live", lambda t: "Hibernating" in t["status"]["message"], TASK
                )
                assert shown["status"]["phase"] == before
            else:
                await in_phase(h, "live", state.title())
        await h.delete("live", TASK)

        for index, (*status, state, error) in enumerate(ROWS):
            if state not in ENDED:
                continue
            retries = int(state == "PERMANENT_FAILURE")  # which it must not use
            await h.create(task(name := f"row-{index}", ray={}, retries=retries))
            await report(name, *status)
            found = (await in_phase(h, name, ENDED[state], attempt=0)).get("error")
            assert (found and f"{found['kind']} {found['code']}") == error
