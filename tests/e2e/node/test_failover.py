"""The leader ends in three ways. The seconds are printed, and decide nothing."""

import signal
import time
from datetime import UTC, datetime

import pytest

from controller.testing import eventually
from tests.batch.harness import POD
from tests.e2e.node.cluster import PATIENCE_S, SYSTEM
from tests.e2e.node.harness import UNTIL_RELEASED, name_of

WRITES = ("create", "update", "patch", "delete", "deletecollection")


@pytest.fixture
def fail_over(h, capsys):
    """Ends the leader amid jobs. Each must run once, and the standby must carry on with them."""

    async def run(how, end_leader, after_takeover=None):
        leader, standby = await h.replicas()
        created = h.pod_history()
        await h.create(h.task("before", UNTIL_RELEASED, retries=1))
        await h.create(h.gang("gang", UNTIL_RELEASED, 1))
        first_waits = f'[ "$FLYTE_K8S_ARRAY_INDEX" != 0 ] || {{ {UNTIL_RELEASED}; }}'
        await h.create(h.task("sweep", first_waits, array={"size": 3, "parallelism": 1}))
        under_way = await h.pods(3, "Running")

        async def standby_leads():
            return await h.holder() == name_of(standby)

        began = time.monotonic()
        await end_leader(leader)
        await h.create(h.task("during", "true", retries=1))
        await eventually(standby_leads, timeout=PATIENCE_S)
        await h.create(h.task("after", "true", retries=1))
        await h.pods(1, labels={"moorage.dev/task": "after"})
        with capsys.disabled():
            print(f"\n{how}: the standby started a job after {time.monotonic() - began:.1f} s")
        if after_takeover:
            await after_takeover(leader)

        for pod in under_way:
            h.release(pod)
        for name in ("before", "during", "after", "sweep"):
            await h.ends(name, "Succeeded")
        await h.reaches("gang", "Completed")
        jobs = [pod["metadata"]["labels"].get("moorage.dev/task", "gang") for pod in created()]
        assert sorted(jobs) == ["after", "before", "during", "gang", *["sweep"] * 3]

    return run


async def test_the_standby_takes_over_from_a_deleted_leader(h, fail_over):
    await fail_over("leader deleted", h.admin.delete)


async def test_the_standby_takes_over_from_a_killed_leader(machine, fail_over):
    async def kill(leader):
        machine.signal(leader, signal.SIGKILL)

    await fail_over("leader killed", kill)


async def test_a_leader_frozen_past_its_lease_writes_nothing_once_woken(machine, h, fail_over):
    async def freeze(leader):
        machine.signal(leader, signal.SIGSTOP)

    async def wake(leader):
        """It finds new Tasks in its watches, and a renewal that is overdue."""

        async def last_exit():
            pod = await h.admin.get(POD, name_of(leader), namespace=SYSTEM)
            (now,), (then,) = (each["status"]["containerStatuses"] for each in (pod, leader))
            assert now["restartCount"] > then["restartCount"]
            return now["lastState"].get("terminated")

        woken = datetime.now(UTC)
        machine.signal(leader, signal.SIGCONT)
        assert (await eventually(last_exit, timeout=PATIENCE_S))["exitCode"] == 1
        log = h.cluster.kubectl("logs", "-n", SYSTEM, "--previous", name_of(leader)).stdout
        assert "leader election lost" in log
        writes = writes_of(leader, machine.audit())
        assert any(event["objectRef"].get("namespace") == h.namespace for event in writes)
        assert [event for event in writes if received(event) >= woken] == []

    await fail_over("leader frozen", freeze, wake)


def writes_of(pod, events):
    """Its token names the pod. Asking for its rights, as its next start does, changes nothing."""
    return [
        event
        for event in events
        if event["user"].get("extra", {}).get("authentication.kubernetes.io/pod-name")
        == [name_of(pod)]
        and event["verb"] in WRITES
        and event["objectRef"].get("apiGroup") != "authorization.k8s.io"
    ]


def received(event):
    return datetime.fromisoformat(event["requestReceivedTimestamp"])
