"""A researcher's script under the real torchrun, with gloo between two pods."""

import os

import pytest
import yaml

from controller import Kind
from moorage._samples import sample
from tests.cli.command import Command
from tests.e2e.node.harness import name_of
from tests.e2e.node.images import PYTORCH
from tests.e2e.node.operators import drain, first_error, wait_for_line

FILES = {
    "squares.py": """\
def share(rank, size):
    return sum(n * n for n in range(rank, 100, size))

def check(rank):
    if rank == 1:
        raise ValueError("the loss is NaN")
""",
    "train.py": """\
import atexit, os, signal, socket, sys, time
import torch, torch.distributed as dist
import squares

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
total = torch.tensor(squares.share(rank, size))
dist.all_reduce(total)
print(f"rank {rank} of {size} on {socket.gethostname()} has the sum {total.item()}")
try:
    if "--raise" in sys.argv:
        atexit.register(time.sleep, 20 * rank)  # so that the pod of its peer exits first
        squares.check(rank)
    if "--crash" in sys.argv and rank == 3:
        os.kill(os.getpid(), signal.SIGSEGV)
    dist.barrier()
    while "--forever" in sys.argv:
        time.sleep(0.5)
        dist.barrier()
finally:
    dist.destroy_process_group()
""",
}
SUM = sum(n * n for n in range(100))
# The manager has taken a part of the node, which may have only two cores.
SUBMIT = "submit", "train.py", "--image", PYTORCH, "--nodes", "2", "--cpus", "0.5"


@pytest.fixture
def moorage(machine, h, tmp_path):
    """Runs the command in a folder that has the two files."""
    (folder := tmp_path / "project").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    config = yaml.safe_load(h.cluster.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = h.namespace
    (kubeconfig := tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    return Command(os.environ | {"KUBECONFIG": str(kubeconfig), "COLUMNS": "200"}, folder)


def exit_time(pod):
    return pod["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"]


async def test_one_command_runs_a_local_script_of_two_files_on_two_pods(h, moorage):
    moorage.succeeds(*SUBMIT, "--name", "train", "--wait")
    for rank, pod in enumerate(await h.pods(2, "Succeeded")):
        line = f"rank {rank} of 2 on {pod['spec']['hostname']} has the sum {SUM}"
        assert line in moorage.succeeds("logs", "train", "--index", str(rank))
    await h.gone(pod["spec"]["subdomain"], Kind("v1", "Service"))


async def test_status_shows_the_traceback_of_the_rank_that_raised(h, moorage):
    assert moorage(*SUBMIT, "--name", "train", "--wait", "--", "--raise").returncode
    peer, cause = await h.pods(2, "Failed")
    assert exit_time(peer) < exit_time(cause)
    assert "by peer" in h.log(peer)
    shown = moorage.succeeds("status", "train")
    print(shown)
    assert f"rank 1 raised ValueError: the loss is NaN (pod {name_of(cause)})" in shown
    assert "Traceback (most recent call last):" in shown
    assert 'squares.py", line 6, in check' in shown
    assert "by peer" not in shown
    assert "ChildFailedError" not in shown


async def test_a_rank_that_crashes_is_named_although_another_in_its_pod_raised(h, moorage):
    ranks = "--env", "PET_NPROC_PER_NODE=2"
    assert moorage(*SUBMIT, "--name", "train", *ranks, "--wait", "--", "--crash").returncode
    status = await h.ends("train", "Failed")
    assert status["error"]["message"].startswith("rank 3 was killed by signal 11")


async def test_a_drained_pod_spends_no_retry(h, moorage):
    moorage.succeeds(*SUBMIT, "--name", "train", "--", "--forever")
    await wait_for_line(h, {"batch.kubernetes.io/job-completion-index": "1"}, "has the sum")
    _, second = await h.pods(2, "Running")
    await drain(h, second)
    error, spent = await first_error(h, "train")
    assert (error["code"], spent) == ("NodeDrained", 0)


async def test_a_failed_pods_log_outlasts_it(h, moorage):
    flags = "--image", h.cluster.image, "--nodes", "2", "--cpus", "0.5", "--retries", "1"
    script = "seq 500; echo node $PET_NODE_RANK; exit $PET_NODE_RANK"
    assert moorage("submit", *flags, "--name", "a", "--wait", "--", "sh", "-c", script).returncode
    assert {pod["metadata"]["labels"]["moorage.dev/attempt"] for pod in await h.pods(2)} == {"1"}
    log = moorage.succeeds("logs", "a", "--attempt", "0", "--index", "1")
    assert log.splitlines() == [*map(str, range(1, 501)), "node 1"]


async def test_the_sample_runs(machine, h):
    task = yaml.safe_load(sample("task-pytorch").read_text())
    task["spec"]["container"]["image"] = PYTORCH
    task["spec"]["container"]["resources"]["requests"] = {"cpu": "100m"}
    await h.create(task)
    await h.ends("pytorch-sum", "Succeeded")
    assert [h.log(pod).count("sum 3") for pod in await h.pods(2)] == [1, 1]
