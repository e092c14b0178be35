"""The real Dask operator on the sandbox. Its pods are simulated, so Dask itself does not run."""

import os

import anyio
import pytest
import yaml

from controller import Kind
from controller.testing import eventually
from tests.batch.harness import POD, container_status
from tests.e2e.environments import environment
from tests.tasks.paper import in_phase, task

DASK_JOB = Kind("kubernetes.dask.org/v1", "DaskJob")
SERVICE = Kind("v1", "Service")
COMPONENT = "dask.org/component"
MANUAL = {"sandbox.moorage.dev/manual": "true"}


@pytest.fixture
async def operator(cluster, tmp_path):
    programs = environment("dask", "dask-kubernetes==2026.3.0")
    for path in programs.parent.glob("lib/*/site-packages/dask_kubernetes/**/crds/*.yaml"):
        await cluster.install(yaml.safe_load(path.read_text()))
    await cluster.add_node()
    # It listens on nothing, and the sandbox's are the only credentials that it can find.
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "USER": "operator",
        "KUBECONFIG": str(cluster.sandbox.kubeconfig),
    }
    command = [programs / "kopf", "run", "-m", "dask_kubernetes.operator.controller", "-A"]
    async with await anyio.open_process(command, env=env, stdout=None, stderr=None) as process:
        try:
            yield
        finally:
            process.kill()


async def pods_of(h, attempt, count):
    async def all_there():
        labels = {"moorage.dev/task": "sum", "moorage.dev/attempt": str(attempt)}
        pods = await h.admin.list(POD, namespace=h.namespace, labels=labels)
        assert len(pods) == count
        return sorted(pods, key=lambda pod: pod["metadata"]["labels"][COMPONENT])

    return await eventually(all_there)


async def set_runner_phase(h, runner, phase, state):
    statuses = [container_status(state, "job-runner")]
    await h.play(runner["metadata"]["name"], phase, containerStatuses=statuses)


async def operator_says(h, runner, said):
    job = runner["metadata"]["labels"]["dask.org/cluster-name"]
    await h.until(job, lambda found: found["status"]["jobStatus"] == said, DASK_JOB)


async def test_the_operator_makes_our_pods_and_the_task_follows_them(cluster, operator):
    h = cluster
    async with h.manager():
        await h.create(task("sum", MANUAL, dask={"workers": {"replicas": 2}}, retries=2))
        runner, scheduler, *workers = pods = await pods_of(h, 0, 4)
        labels = [pod["metadata"]["labels"] for pod in pods]
        assert [each[COMPONENT] for each in labels] == ["job-runner", "scheduler", *["worker"] * 2]
        assert [each["moorage.dev/pod-set"] for each in labels] == ["0", "1", "2", "2"]
        assert runner["spec"]["containers"][0]["command"] == ["work"]
        for worker in workers:
            env = {each["name"] for each in worker["spec"]["containers"][0]["env"]}
            assert env >= {"DASK_WORKER_NAME", "DASK_SCHEDULER_ADDRESS"}
        (service,) = await h.list(SERVICE)
        selected = await h.admin.list(
            POD, namespace=h.namespace, labels=service["spec"]["selector"]
        )
        assert [pod["metadata"]["name"] for pod in selected] == [scheduler["metadata"]["name"]]

        await set_runner_phase(h, runner, "Running", {"running": {}})
        await operator_says(h, runner, "Running")
        (link,) = (await in_phase(h, "sum", "Running"))["logs"]
        assert runner["metadata"]["name"] in link["uri"]
        await set_runner_phase(
            h, runner, "Failed", {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
        )

        runner, *_ = await pods_of(h, 1, 4)
        assert len(await h.list(POD)) == 4  # nothing is left of the first attempt
        await set_runner_phase(h, runner, "Running", {"running": {}})
        await operator_says(h, runner, "Running")
        await set_runner_phase(h, runner, "Succeeded", {"terminated": {"exitCode": 0}})
        status = await in_phase(h, "sum", "Succeeded", step=None)
        assert [a.get("error", {}).get("code") for a in status["attempts"]] == ["OOMKilled", None]
        await operator_says(h, runner, "Successful")
        (kept,) = await pods_of(h, 1, 1)
        assert kept["metadata"]["uid"] == runner["metadata"]["uid"]
