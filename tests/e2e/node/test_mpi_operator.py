"""MPI Tasks under the real MPI operator, with Open MPI over ssh."""

import signal

import pytest

from tests.e2e.node import images
from tests.e2e.node.harness import name_of
from tests.e2e.node.operators import (
    drain,
    first_error,
    operator,
    wait_for_line,
    went_through_the_gate,
)
from tests.tasks.paper import TASK, task

LAUNCHER, WORKERS = ({"training.kubeflow.org/job-role": role} for role in ("launcher", "worker"))
AWKWARD = 'it\'s "$HOME" `and`\nmore'
PROGRAM = """
import os, socket, time
from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.allreduce(sum(n * n for n in range(world.rank, 100, world.size)))
hosts, words = world.allgather(socket.gethostname()), world.allgather(os.environ.get("WORD"))
if world.rank == 0:
    print("hosts", len(set(hosts)), "sum", total, "words", ascii(words), flush=True)
"""
GOES_ON = "while time.sleep(0.5) is None: world.barrier()"
RESULT = f"hosts 2 sum {sum(n * n for n in range(100))} words {[AWKWARD] * 2!a}"


@pytest.fixture(scope="module", autouse=True)
def mpi_operator(own_machine, real_cluster):
    with operator(real_cluster, "mpi-operator"):
        yield


async def submit(h, ending=""):
    # Open MPI passes its words through a shell of its own, so the program goes in a variable.
    program = "python3", "-c", "import os; exec(os.getenv('CODE'))"
    command = ["mpirun", "--allow-run-as-root", *program]
    resources = {"requests": {"cpu": "50m"}, "limits": {"cpu": 1, "memory": "512Mi"}}
    container = {"image": images.MPI, "command": command, "resources": resources}
    env = {"WORD": AWKWARD, "CODE": PROGRAM + ending}
    await h.create(task("job", container=container, env=env, mpi={"workers": {"replicas": 2}}))


async def test_a_task_reduces_over_two_workers_whose_ranks_have_its_variables(h):
    history = h.pod_history()
    await submit(h)
    await h.ends("job", "Succeeded")
    (launcher,) = await h.pods(1)
    assert RESULT in h.log(launcher)
    assert went_through_the_gate(launcher)
    gates = [pod["spec"].get("schedulingGates") for pod in history()]
    assert gates == [[{"name": "moorage.dev/placement"}]] * 3


async def test_a_rank_that_aborts_is_the_users_failure(h):
    await submit(h, "world.rank and world.Abort(3)")
    status = await h.ends("job", "Failed")
    assert (status["error"]["kind"], status["attempts"][0]["exitCode"]) == ("User", 3)


async def test_a_rank_that_is_killed_counts_as_it_would_in_a_pod_of_its_own(h):
    await submit(h, "world.rank and os.kill(os.getpid(), 9)")
    error, _ = await first_error(h, "job")
    assert (error["code"], error["kind"]) == ("Interrupted", "System")
    assert "exited with code 137" in error["message"]


@pytest.mark.parametrize("victim", [LAUNCHER, WORKERS], ids=["launcher", "worker"])
async def test_a_pod_that_is_killed_is_not_blamed_on_the_user(h, machine, victim):
    await submit(h, GOES_ON)
    await wait_for_line(h, LAUNCHER, "hosts 2")
    pod, *_ = await h.pods(1 if victim is LAUNCHER else 2, "Running", victim)
    machine.signal(pod, signal.SIGKILL)
    error, _ = await first_error(h, "job")
    assert (error["code"], error["kind"]) == ("Interrupted", "System")
    (attempt, *_) = (await h.get("job", TASK))["status"]["attempts"]
    assert attempt["pod"] == name_of(pod)


@pytest.mark.parametrize("victim", [LAUNCHER, WORKERS], ids=["launcher", "worker"])
async def test_a_drained_pod_spends_no_retry(h, victim):
    await submit(h, GOES_ON)
    await wait_for_line(h, LAUNCHER, "hosts 2")
    pod, *_ = await h.pods(1 if victim is LAUNCHER else 2, "Running", victim)
    await drain(h, pod)
    error, spent = await first_error(h, "job")
    assert (error["code"], spent) == ("NodeDrained", 0)
    assert name_of(pod) in error["message"]
