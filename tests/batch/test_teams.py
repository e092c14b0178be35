"""Queues, reports and time limits, on the real control plane."""

from datetime import UTC, datetime, timedelta

import pytest

from controller.errors import Invalid
from controller.testing import eventually
from tests.batch.builders import FOREVER, GPU, MANUAL, job, pod, wrapper
from tests.batch.harness import POD, QUEUE, REPORT, condition, reasons
from tests.batch.test_recovery import annotated
from tests.metrics.test_jobs import shows
from tests.tasks.paper import TASK, in_phase, task
from tests.tasks.test_array import array, end

PROMPT = {"admission": {"reportInterval": "0.2s"}}


def queue(name, *quotas, **spec):
    spec["quotas"] = [{"resource": GPU} | each for each in quotas]
    return {
        "apiVersion": QUEUE.api_version,
        "kind": "Queue",
        "metadata": {"name": name},
        "spec": spec,
    }


def gpus(count):
    return {"image": "example/job", "resources": {"limits": {"gpu": count, "cpu": "10m"}}}


async def report(h, check):
    return await h.until("moorage", check, REPORT)


async def status_of_queue(h, name, check):
    async def matches():
        found = await h.admin.get(QUEUE, name)
        assert "status" in found
        assert check(found["status"]), found["status"]
        return found["status"]

    return await eventually(matches)


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"quotas": [{"resource": GPU, "guarantee": 9, "limit": "8"}]}, "above the limit"),
        (
            {"quotas": [{"resource": "memory", "guarantee": "1Ti", "limit": "8Gi"}]},
            "above the limit",
        ),
        ({"quotas": [{"resource": GPU, "limit": "lots"}]}, "limit"),
        ({"quotas": [{"resource": GPU, "limit": -1}]}, "limit"),
        ({"quotas": [{"resource": GPU}]}, "give a guarantee"),
        ({"weight": 0}, "weight"),
        ({"minRunTime": "1d"}, "minRunTime"),
        ({"defaultTimeLimit": "2h", "maxTimeLimit": "1h"}, "above maxTimeLimit"),
    ],
)
async def test_a_bad_queue_is_refused(h, spec, said):
    with pytest.raises(Invalid, match=said):
        await h.create(queue("bad") | {"spec": spec})


async def test_a_queue_says_what_is_wrong_with_it(h):
    ours = {"namespaces": [h.namespace]}
    async with h.manager(PROMPT):
        await h.create(queue("a-first", {"guarantee": 9}, **ours))
        await h.create(queue("b-second", **ours))
        await h.create(queue("typo", namespaces=["nowhere"]))
        await h.create(
            queue("type", {"limit": 1, "nodeSelector": {"a": "b"}}, namespaces=["default"])
        )
        await h.create(queue("twice", {"limit": 1}, {"limit": 2}))
        wanted = {"a-first": "Ready", "b-second": "NamespaceTaken", "typo": "NoNamespace"}
        for name, reason in (wanted | {"type": "NoMatchingNode", "twice": "Invalid"}).items():
            await status_of_queue(h, name, lambda s, r=reason: s["conditions"][0]["reason"] == r)
        excess = condition(await h.admin.get(QUEUE, "a-first"), "Overcommitted")
    assert excess["message"] == f"Queues are guaranteed 9 {GPU}, and the nodes have 8"


async def test_another_team_starts_as_soon_as_one_member_of_a_huge_array_ends(h, other):
    async with h.manager(namespaces=[h.namespace, other.namespace]):
        await h.create(array("a", MANUAL, 100_000, gpus(1), {"priority": 2_000_000_000}))
        await eventually(lambda: h.list(POD))
        await h.until("a", lambda found: found["status"]["array"]["active"] == 8, TASK)
        await other.create(task("small", FOREVER, container=gpus(1)))
        await in_phase(other, "small", "Queued", reason="InsufficientResources")
        await end(h, 0)
        await in_phase(other, "small", "Running")


async def test_a_team_reclaims_what_another_has_borrowed_and_both_can_see_it(h, other):
    await h.create(queue("owners", {"guarantee": 4}, namespaces=[h.namespace], weight=2))
    async with h.manager(PROMPT, [h.namespace, other.namespace]) as manager:
        await other.create(wrapper("borrower", pod("borrower", gpus=8), pauseTimeInSeconds=0))
        await other.reaches("borrower", "Running/created")
        await h.create(task("owner", FOREVER, container=gpus(4), timeout="1h"))
        await in_phase(h, "owner", "Running")
        borrower = await other.reaches("borrower", "Pending", restarts=0)
        assert reasons(borrower)[0].startswith("reclaimed: ")

        theirs = await report(
            other, lambda r: r["waiting"] and r["waiting"][0].get("estimatedStart")
        )
        wait = datetime.fromisoformat(theirs["waiting"][0]["estimatedStart"]) - datetime.now(UTC)
        assert timedelta(minutes=50) < wait < timedelta(minutes=62)
        assert "owner" not in str(theirs)
        assert theirs["usage"]["held"] == {}
        await status_of_queue(h, "owners", lambda s: s["useSummary"] == f"4 {GPU}")
        columns = h.sandbox.kubectl("get", "queues.moorage.dev", "owners").stdout.splitlines()[1]
        assert columns.split()[:6] == ["owners", "2", "4", GPU, "4", GPU]
        await shows(manager, "moorage_queue_guarantee", {f"owners/{GPU}/": 4})
        await shows(manager, "moorage_queue_waiting_jobs", {other.namespace: 1})
        await shows(manager, "moorage_queue_reclaims_total", {other.namespace: 1})


async def test_usage_survives_a_restart_and_an_idle_manager_writes_no_report(h):
    async with h.manager(PROMPT):
        await h.create(task("t", MANUAL, container=gpus(8)))
        before = await report(h, lambda r: r["queue"]["used"].get(GPU) and r.get("usage"))
    usage = before["usage"] | {"asOf": (datetime.now(UTC) - timedelta(days=2)).strftime("%FT%TZ")}
    await h.admin.patch(before, {"usage": usage})
    async with h.manager(PROMPT) as manager:
        await report(h, lambda r: r["queue"]["share"] > before["queue"]["share"])
        written = len(h.writes(of_reports=True))
        await h.create(pod("stranger") | {"metadata": {"name": "x", "namespace": "default"}})
        await h.settle(manager)
        await h.admin.delete(await h.admin.get(POD, "x", namespace="default"), grace_period=0)
        assert len(h.writes(of_reports=True)) == written
        await h.play((await h.names(POD))[0], "Succeeded")
        after = await report(h, lambda r: not r["usage"]["held"])
    hours = sum(day[GPU] for day in after["usage"]["hours"].values())
    assert hours == pytest.approx(8 * 48, rel=0.01)


@pytest.mark.parametrize("min_available", [None, -1])
async def test_an_appwrapper_is_stopped_at_its_time_limit(h, manager, min_available):
    metadata = annotated(deletionOnFailureGracePeriodDuration="1h")
    metadata["annotations"]["moorage.dev/time-limit"] = "1s"
    await h.create(wrapper("w", job("j"), metadata=metadata, min_available=min_available))
    (reason,) = reasons(await h.reaches("w", "Failed", restarts=0))
    assert reason == "it has run for longer than its time limit of 1s"
    assert await h.names(POD) == []


async def test_a_bad_time_limit_fails_the_job(h, manager):
    await h.create(
        wrapper("w", job("j"), metadata={"annotations": {"moorage.dev/time-limit": "2d"}})
    )
    assert (
        "moorage.dev/time-limit: '2d' is not a duration"
        in reasons(await h.reaches("w", "Failed"))[0]
    )


@pytest.mark.parametrize("block", [{}, {"array": {"size": 1}}], ids=["pod", "array"])
async def test_a_task_gets_the_default_time_limit_of_its_queue(h, block):
    await h.create(queue("team", namespaces=[h.namespace], defaultTimeLimit="1s"))
    async with h.manager():
        await h.create(task("t", FOREVER, **block))
        status = await in_phase(h, "t", "Failed")
    assert "longer than its time limit of 1s" in status["error"]["message"]
