"""An array of 2,000, with a parallelism of 500"""

import time
from collections import defaultdict

from benchmarks import objects
from benchmarks.cluster import JOB_CONTROLLER, MANAGER, BenchCluster, alternating, real_cluster
from benchmarks.figures import Figure
from benchmarks.floors.client import Json
from benchmarks.programs import MOORAGE, Program, running
from controller.testing import Node

SIZE, PARALLELISM, NODES, WARM_UP = 2_000, 500, 10, 20
TASKS = "/apis/moorage.dev/v1alpha1/namespaces/default/tasks"
JOBS = "/apis/batch/v1/namespaces/default/jobs"


async def run(repeats: int) -> list[Figure]:
    seen: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name in alternating(["moorage", "job"], repeats):
        async with real_cluster(Node(f"node-{n}") for n in range(NODES)) as cluster:
            if name == "job":
                rate, writes = await _indexed_job(cluster)
            else:
                async with running(*MOORAGE, kubeconfig=cluster.manager) as program:
                    rate, writes, cpu = await _array(cluster, program)
                seen[name, "cpu"].append(cpu)
            seen[name, "rate"].append(rate)
            seen[name, "writes"].append(writes)
    rates, written = seen["moorage", "rate"], seen["moorage", "writes"]
    return [
        Figure("Pods a second", "", rates, "Indexed Job", seen["job", "rate"], ("at least", 1)),
        Figure("Writes for each", "", written, "Indexed Job", seen["job", "writes"]),
        Figure("CPU for each", "ms", seen["moorage", "cpu"]),
    ]


async def _array(cluster: BenchCluster, program: Program) -> tuple[float, float, float]:
    await program.during(complete(cluster, TASKS, objects.array("warm-up", WARM_UP, PARALLELISM)))
    await program.settle()
    writes, cpu = cluster.writes(MANAGER), program.cpu
    cleaned = await cluster.expect(TASKS, _is_cleaned_up)
    seconds = await program.during(
        complete(cluster, TASKS, objects.array("sweep", SIZE, PARALLELISM))
    )
    await program.during(cleaned)
    await program.settle()
    return (
        SIZE / seconds,
        (cluster.writes(MANAGER) - writes) / SIZE,
        (program.cpu - cpu) / SIZE * 1e3,
    )


async def _indexed_job(cluster: BenchCluster) -> tuple[float, float]:
    def job(name: str, size: int) -> Json:
        pod = objects.pod(name, objects.ENDS_AT_ONCE)
        template = {"metadata": {"annotations": objects.ENDS_AT_ONCE}, "spec": pod["spec"]}
        counts = {"completions": size, "parallelism": PARALLELISM}
        spec = {"completionMode": "Indexed", "template": template, **counts}
        return {"metadata": {"name": name}, "spec": spec}

    await complete(cluster, JOBS, job("warm-up", WARM_UP))
    before = len(cluster.sandbox.requests(JOB_CONTROLLER))
    seconds = await complete(cluster, JOBS, job("sweep", SIZE))
    requests = cluster.sandbox.requests(JOB_CONTROLLER)[before:]
    writes = sum(each.is_write and each.namespace == "default" for each in requests)
    return SIZE / seconds, writes / SIZE


async def complete(cluster: BenchCluster, path: str, obj: Json) -> float:
    name = obj["metadata"]["name"]
    done = await cluster.expect(path, lambda o: o["metadata"]["name"] == name and _is_complete(o))
    started = time.perf_counter()
    await cluster.client.send("POST", path, obj)
    return (await done)[0] - started


def _is_complete(obj: Json) -> bool:
    conditions = obj.get("status", {}).get("conditions", ())
    holding = {each["type"] for each in conditions if each["status"] == "True"}
    if "Failed" in holding:
        raise RuntimeError(f"{obj['kind']} {obj['metadata']['name']} has failed: {conditions}")
    return "Complete" in holding


def _is_cleaned_up(task: Json) -> bool:
    is_ours = task["metadata"]["name"] == "sweep"
    return is_ours and _is_complete(task) and not task["status"].get("step")
