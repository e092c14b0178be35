"""Jobs that MCAD began go on under Moorage."""

from controller.testing import eventually
from tests.batch.builders import MANUAL, config_map, job, pod, wrapper
from tests.batch.harness import CONFIG_MAP, JOB, POD
from tests.batch.mcad import left_by_mcad


async def pods(h, count):
    async def there():
        found = await h.list(POD)
        assert len(found) == count
        return {each["metadata"]["name"]: each["metadata"]["uid"] for each in found}

    return await eventually(there)


async def test_a_running_job_is_adopted_counted_once_and_can_be_preempted(h):
    generated = pod("", MANUAL) | {"metadata": {"generateName": "gen-", "annotations": MANUAL}}
    written = wrapper("a", job("j", MANUAL, gpus=4), config_map("c"), generated, config_map("lost"))
    first, _, named = await left_by_mcad(h, written, "Running/created", created=3)
    before = await pods(h, 2)
    async with h.manager() as manager:
        await h.create(wrapper("beside", pod("beside", MANUAL, gpus=4), priority=1))
        await h.reaches("beside", "Running/created")
        await h.settle(manager)
        status = (await h.reaches("a", "Running/created"))["status"]
        assert status["adopted"] == ["j", "c", named["metadata"]["name"], ""]
        assert (status["canrun"], status["transitionCount"]) == (True, 1)
        assert status["queuejobstate"] == "Running"
        assert before.items() < (await pods(h, 3)).items()
        assert (await h.get("j", JOB))["spec"] == first["spec"]

        await h.create(wrapper("urgent", pod("urgent", MANUAL, gpus=4), priority=1))
        await h.reaches("urgent", "Running/created")
        assert sorted(await pods(h, 2)) == ["beside", "urgent"]
        assert await h.names(JOB) == []


async def test_what_is_older_than_the_dispatch_or_never_ran_is_left_alone(h):
    later = {"dispatchTimestamp": "2100-01-01T00:00:00Z"}
    earlier = {"dispatchTimestamp": "2001-01-01T00:00:00Z"}
    await left_by_mcad(h, wrapper("a", config_map("older")), "Running/created", **later)
    waiting = wrapper("b", config_map("since"), pod("b", gpus=99))
    await left_by_mcad(h, waiting, "Pending", created=1, **earlier)
    await left_by_mcad(h, wrapper("c", config_map("mcads")), "Completed")
    async with h.manager():
        for name in "abc":
            await h.delete(name)
            await h.gone(name)
    assert {"older", "since", "mcads"} & {*await h.names(CONFIG_MAP)} == {"older", "since"}
