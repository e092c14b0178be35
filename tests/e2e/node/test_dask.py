"""The real operator, scheduler and workers, which find each other through DNS and a Service."""

import os
import subprocess

import pytest

from tests.e2e.environments import environment
from tests.e2e.node.harness import name_of
from tests.e2e.node.images import DASK_VERSION
from tests.tasks.paper import task

PROGRAM = """
import socket, distributed
with distributed.Client(timeout=120) as client:
    client.wait_for_workers(2)
    print("workers", *sorted(client.run(socket.gethostname).values()))
    print("sum", client.submit(sum, client.map(pow, range(100), [2] * 100)).result())
"""


@pytest.fixture
def operator(real_cluster, tmp_path):
    """The cluster's own if it has one. Its CRDs come after Moorage, which must notice them."""
    if real_cluster.has("crd/daskjobs.kubernetes.dask.org"):
        yield
        return
    programs = environment("dask", f"dask-kubernetes=={DASK_VERSION}")
    found = programs.parent.glob("lib/*/site-packages/dask_kubernetes/**/crds/*.yaml")
    crds = [f"--filename={path}" for path in found]
    real_cluster.kubectl("create", *crds)
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "USER": "operator",
        "KUBECONFIG": str(real_cluster.kubeconfig),
    }
    command = [programs / "kopf", "run", "-m", "dask_kubernetes.operator.controller", "-A"]
    with subprocess.Popen(command, env=env) as process:
        try:
            yield
            real_cluster.kubectl("delete", *crds)  # while it can still lift its finalizers
        finally:
            process.kill()


async def test_a_dask_task_computes_on_real_workers_and_then_frees_them(operator, h):
    created = h.pod_history()
    container = {
        "image": h.cluster.dask_image,
        "command": ["python3", "-c", PROGRAM],
        "resources": {"requests": {"cpu": "50m"}, "limits": {"cpu": "1", "memory": "512Mi"}},
    }
    await h.create(task("squares", container=container, dask={"workers": {"replicas": 2}}))
    await h.ends("squares", "Succeeded")
    (runner,) = await h.pods(1)
    workers = [p for p in created() if p["metadata"]["labels"]["dask.org/component"] == "worker"]
    assert h.log(runner).splitlines()[-2:] == [
        " ".join(["workers", *sorted(map(name_of, workers))]),
        f"sum {sum(n**2 for n in range(100))}",
    ]
