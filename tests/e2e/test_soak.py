"""Two teams' jobs keep coming, while 5% of the manager's requests meet a fault.

`make soak` runs both tests for 15 minutes. SEED picks the jobs, the faults and the kills. The
managers' logs and the history of every pod and job stay in the test's temporary folder.
"""

import os
import random
import signal
import statistics
from collections import Counter
from contextlib import asynccontextmanager

import anyio
import pytest

from controller.testing import Relay
from tests.faults.replicas import Replica, leader_and_standby
from tests.faults.submitters import PATIENCE_S, Submitters
from tests.faults.witness import add_team, assert_clean_teardown, witnessing

MINUTES, SEED = float(os.environ.get("SOAK_MINUTES", "2")), int(os.environ.get("SEED", "1"))
RATE, OWNERS, BORROWERS, LIMIT = 0.05, 6, 3, 6
SETTINGS = {
    "admission": {"holdAfter": "3s", "holdFor": "10s", "idleTimeout": "15s"},
    "task": {"array": {"keptSucceeded": 1}},
}
ELECTING = {"leaderElect": True, "leaderElectionNamespace": "moorage-system"}
MUST_HAPPEN = {
    *("opened gate", "Reclaimed", "Preempted", "NotStarted", "reservation", "wait at a limit"),
    *("Job Complete", "Job Failed", "start after a dependency", "failed dependency"),
}
STOPS = {
    "killed leader": (0, signal.SIGKILL),
    "killed standby": (1, signal.SIGKILL),
    "terminated leader": (0, signal.SIGTERM),  # It releases the Lease, so the standby is quick.
}
SAMPLED = ("process_resident_memory_bytes", "asyncio_tasks", "process_open_fds")
pytestmark = pytest.mark.timeout(60 * MINUTES + 4 * PATIENCE_S)


@asynccontextmanager
async def soaking(h, other, tmp_path, *, replicas, must_happen=MUST_HAPPEN):
    """Gives the replicas, a task group for what is to go on meanwhile, and what has happened.

    It goes on past its time until everything in `must_happen` has, and fails if that takes long.
    """
    for name in ("node", "second"):
        await h.add_node(name, gpus=4, cpus=64)
    settings = SETTINGS | (ELECTING if replicas > 1 else {})
    async with (
        witnessing(h, other=other, history=tmp_path / "history.jsonl") as witness,
        Relay(h.account, rate=RATE, seed=SEED) as relay,
        anyio.create_task_group() as background,
    ):
        managers = [Replica(relay, settings, tmp_path / f"{n}.log") for n in range(replicas)]
        for manager in managers:
            background.start_soon(manager.run)
        await add_team(witness, h, guarantee=LIMIT, limit=LIMIT, defaultTimeLimit="1h")
        await add_team(witness, other, limit=LIMIT)
        submitters, until = Submitters(witness), anyio.current_time() + 60 * MINUTES
        async with anyio.create_task_group() as load:
            yield managers, load, submitters
            for number in range(OWNERS + BORROWERS):
                rng = random.Random(f"{SEED}/{number}")
                team = (submitters.own, h) if number < OWNERS else (submitters.borrow, other)
                load.start_soon(*team, rng)
            while (missing := must_happen - set(+witness.counts())) or anyio.current_time() < until:
                assert witness.broken == []
                assert anyio.current_time() < until + PATIENCE_S, f"never happened: {missing}"
                await anyio.sleep(1)
            submitters.is_over.set()
        await assert_clean_teardown(witness, h, timeout=PATIENCE_S)
        background.cancel_scope.cancel()
    print(
        f"{submitters.count} jobs, {relay.writes} writes: {dict(sorted(witness.counts().items()))}"
    )
    print(f"{relay.caused.total()} faults: { {str(f): n for f, n in relay.caused.items()} }")


async def test_no_invariant_breaks_under_faults_and_kills_of_two_replicas(cluster, other, tmp_path):
    async def stop_now_and_then():
        rng = random.Random(SEED)
        while True:
            for what in rng.sample(sorted(STOPS), len(STOPS)):
                with anyio.move_on_after(rng.uniform(10, 40)):
                    return await submitters.is_over.wait()
                role, how = STOPS[what]
                stopped = (await leader_and_standby(replicas))[role]
                submitters.witness.happened[what].add(await stopped.stop(how))

    soak = soaking(cluster, other, tmp_path, replicas=2, must_happen=MUST_HAPPEN | STOPS.keys())
    async with soak as (replicas, load, submitters):
        load.start_soon(stop_now_and_then)
    exits = sum((each.exits for each in replicas), Counter())
    print(f"exits: {dict(exits)}")
    # Faults may keep a leader from renewing its Lease in time, and then it has to exit.
    assert exits.keys() - {"lost the Lease"} == {-signal.SIGKILL, 0}


async def test_memory_tasks_and_sockets_stay_flat_after_the_warm_up(cluster, other, tmp_path):
    async def sample():
        while not submitters.is_over.is_set():
            await anyio.sleep(2)
            if metrics := await manager.metrics():
                samples.append(metrics)

    samples = []
    async with soaking(cluster, other, tmp_path, replicas=1) as ((manager,), load, submitters):
        load.start_soon(sample)
    assert not manager.exits
    third = len(samples) // 3
    for name, most in zip(SAMPLED, (1.05, 1.25, 1.25), strict=True):
        middle, last = (
            statistics.median(each[name] for each in part)
            for part in (samples[third:-third], samples[-third:])
        )
        print(f"{name}: {middle:.0f} in the middle third, {last:.0f} in the last")
        assert last <= most * middle
