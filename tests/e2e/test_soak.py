"""Jobs of every sort keep coming, while 5% of the manager's requests meet a fault.

`make soak` runs both tests for 15 minutes. SEED picks the jobs, the faults and the kills.
"""

import itertools
import json
import os
import random
import statistics
import sys
from collections import Counter
from contextlib import asynccontextmanager

import anyio
import pytest
from prometheus_client.parser import text_string_to_metric_families

from controller.testing import Relay, eventually
from tests.batch.builders import FOREVER, config_map, job, pod, runs, wrapper
from tests.batch.harness import ROOT, TASK, WRAPPER, position
from tests.faults.scenarios import AT_ONCE, gpus
from tests.faults.witness import assert_clean_teardown, witnessing
from tests.runtime.programs import fetch, free_port
from tests.tasks.paper import task
from tests.tasks.test_array import array

MINUTES, SEED = float(os.environ.get("SOAK_MINUTES", "2")), int(os.environ.get("SEED", "1"))
RATE, SUBMITTERS, PATIENCE_S = 0.05, 8, 600
SETTINGS = {"task": {"array": {"keptSucceeded": 1}}}
SAMPLED = ("process_resident_memory_bytes", "asyncio_tasks", "process_open_fds")
pytestmark = pytest.mark.timeout(60 * MINUTES + 3 * PATIENCE_S)


def random_job(rng, name):
    """What to submit, and how it must end. None means that it runs until it is stopped."""
    size, seconds = rng.choice([1, 1, 2, 4]), round(rng.uniform(0, 2), 1)
    fine, failing = runs(seconds), runs(seconds, 1)
    gang = job(name, fine, gpus=1, parallelism=size, completions=size)
    return rng.choice(
        [
            (wrapper(name, pod(name, fine, gpus=size), **AT_ONCE), "Completed"),
            (wrapper(name, config_map(name), gang, **AT_ONCE), "Completed"),
            (wrapper(name, pod(name, failing, gpus=size), maxNumRequeuings=1, **AT_ONCE), "Failed"),
            (wrapper(name, pod(name, FOREVER, gpus=size), priority=-1, **AT_ONCE), None),
            (task(name, fine, container=gpus(size)), "Succeeded"),
            (task(name, failing, container=gpus(size), retries=1), "Failed"),
            (task(name, FOREVER, container=gpus(size), priority=-1), None),
            (array(name, fine, 4, gpus(1)), "Succeeded"),
            (array(name, failing, 2, gpus(1), {"retries": 1}, failFast=False), "Failed"),
        ]
    )


async def keep_submitting(h, witness, rng, names, until, ended):
    """Only jobs that never end have the lower priority, so no success can be lost to preemption."""
    while anyio.current_time() < until:
        written, wanted = random_job(rng, name := next(names))
        kind = TASK if written["kind"] == "Task" else WRAPPER
        created = await h.create(written)
        if wanted is None:
            await anyio.sleep(rng.uniform(0, 15))
            if kind == TASK and rng.random() < 0.5:
                await h.admin.patch(created, {"spec": {"abort": True}})
                wanted = "Aborted"

        async def outcome(name=name, kind=kind):
            await anyio.sleep(0.5)
            found = await h.get(name, kind)
            where = found.get("status", {}).get("phase") or position(found)
            assert where in ("Completed", "Succeeded", "Failed", "Aborted"), found.get("status")
            return where

        if wanted:
            assert await eventually(outcome, timeout=PATIENCE_S) == wanted, await h.get(name, kind)
        witness.check_budget(await h.get(name, kind))
        assert witness.broken == []
        await h.admin.delete(created)
        ended[wanted or "deleted"] += 1


class Supervisor:
    """Restarts the manager as a kubelet would, and counts why."""

    def __init__(self, relay, log):
        self._command = [sys.executable, "-m", "tests.faults.measured", relay.connection.server]
        self._log, self._process = log, None
        self.port, self.exits = free_port(), Counter()

    async def run(self):
        command = [*self._command, str(self.port), json.dumps(SETTINGS)]
        while True:
            async with await anyio.open_process(command, cwd=ROOT, stderr=self._log) as process:
                self._process = process
                self.exits[await process.wait()] += 1

    async def kill_now_and_then(self, rng, until):
        while (pause := rng.uniform(15, 60)) < until - anyio.current_time():
            await anyio.sleep(pause)
            self._process.kill()

    async def sample(self, samples):
        while True:
            await anyio.sleep(2)
            if answer := await fetch(self.port, "/metrics"):
                families = text_string_to_metric_families(answer[1])
                samples.append({f.name: f.samples[0].value for f in families if f.name in SAMPLED})


@asynccontextmanager
async def soaking(h, tmp_path):
    """Gives the supervisor, a task group for what is to go on meanwhile, and the end's time."""
    await h.add_node(gpus=8, cpus=64)
    ended, names = Counter(), (f"job-{number}" for number in itertools.count())
    until = anyio.current_time() + 60 * MINUTES
    with (tmp_path / "manager.log").open("w") as log:
        async with (
            witnessing(h) as witness,
            Relay(h.account, rate=RATE, seed=SEED) as relay,
            anyio.create_task_group() as background,
        ):
            supervisor = Supervisor(relay, log)
            background.start_soon(supervisor.run)
            yield supervisor, background, until
            async with anyio.create_task_group() as submitters:
                for number in range(SUBMITTERS):
                    rng = random.Random(f"{SEED}/{number}")
                    submitters.start_soon(keep_submitting, h, witness, rng, names, until, ended)
            await assert_clean_teardown(witness, h, timeout=PATIENCE_S)
            background.cancel_scope.cancel()
    print(f"jobs: {dict(ended)}; {relay.writes} writes; exits: {dict(supervisor.exits)}")
    print(f"{relay.caused.total()} faults: { {str(f): n for f, n in relay.caused.items()} }")


async def test_no_invariant_breaks_under_faults_and_kills(cluster, tmp_path):
    async with soaking(cluster, tmp_path) as (supervisor, background, until):
        background.start_soon(supervisor.kill_now_and_then, random.Random(SEED), until)
    assert supervisor.exits.keys() == {-9}


async def test_memory_tasks_and_sockets_stay_flat_after_the_warm_up(cluster, tmp_path):
    samples = []
    async with soaking(cluster, tmp_path) as (supervisor, background, _):
        background.start_soon(supervisor.sample, samples)
    assert not supervisor.exits
    third = len(samples) // 3
    for name, most in zip(SAMPLED, (1.05, 1.25, 1.25), strict=True):
        middle, last = (
            statistics.median(each[name] for each in part)
            for part in (samples[third:-third], samples[-third:])
        )
        print(f"{name}: {middle:.0f} in the middle third, {last:.0f} in the last")
        assert last <= most * middle
