"""An array of 2,000, with a parallelism of 500"""

import time
from collections import defaultdict

from benchmarks import objects
from benchmarks.figures import Figure
from benchmarks.floors.wire import Json
from benchmarks.programs import MOORAGE, Program, running
from benchmarks.rig import JOB_CONTROLLER, MANAGER, Rig, cluster, in_turns
from controller.testing import Node

SIZE, PARALLELISM, NODES, WARM_UP = 2_000, 500, 10, 20
TASKS = "/apis/moorage.dev/v1alpha1/namespaces/default/tasks"
JOBS = "/apis/batch/v1/namespaces/default/jobs"


async def run(repeats: int) -> list[Figure]:
    seen: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name in in_turns(["moorage", "job"], repeats):
        async with cluster(Node(f"node-{n}") for n in range(NODES)) as rig:
            if name == "job":
                rate, writes = await _indexed_job(rig)
            else:
                async with running(*MOORAGE, kubeconfig=rig.manager) as program:
                    rate, writes, cpu = await _array(rig, program)
                seen[name, "cpu"].append(cpu)
            seen[name, "rate"].append(rate)
            seen[name, "writes"].append(writes)
    rates, written = seen["moorage", "rate"], seen["moorage", "writes"]
    return [
        Figure("Pods a second", "", rates, "Indexed Job", seen["job", "rate"], ("at least", 1)),
        Figure("Writes for each", "", written, "Indexed Job", seen["job", "writes"]),
        Figure("CPU for each", "ms", seen["moorage", "cpu"]),
    ]


async def _array(rig: Rig, program: Program) -> tuple[float, float, float]:
    await program.during(_complete(rig, TASKS, objects.array("warm-up", WARM_UP, PARALLELISM)))
    await program.settle()
    writes, cpu = rig.writes(MANAGER), program.cpu
    cleaned = await rig.expect(TASKS, _is_cleaned_up)
    seconds = await program.during(_complete(rig, TASKS, objects.array("sweep", SIZE, PARALLELISM)))
    await program.during(cleaned)
    await program.settle()
    return SIZE / seconds, (rig.writes(MANAGER) - writes) / SIZE, (program.cpu - cpu) / SIZE * 1e3


async def _indexed_job(rig: Rig) -> tuple[float, float]:
    def job(name: str, size: int) -> Json:
        pod = objects.pod(name, objects.ENDS_AT_ONCE)
        template = {"metadata": {"annotations": objects.ENDS_AT_ONCE}, "spec": pod["spec"]}
        counts = {"completions": size, "parallelism": PARALLELISM}
        spec = {"completionMode": "Indexed", "template": template, **counts}
        return {"metadata": {"name": name}, "spec": spec}

    await _complete(rig, JOBS, job("warm-up", WARM_UP))
    before = len(rig.sandbox.requests(JOB_CONTROLLER))
    seconds = await _complete(rig, JOBS, job("sweep", SIZE))
    requests = rig.sandbox.requests(JOB_CONTROLLER)[before:]
    writes = sum(each.is_write and each.namespace == "default" for each in requests)
    return SIZE / seconds, writes / SIZE


async def _complete(rig: Rig, path: str, obj: Json) -> float:
    name = obj["metadata"]["name"]
    done = await rig.expect(path, lambda o: o["metadata"]["name"] == name and _is_complete(o))
    started = time.perf_counter()
    await rig.wire.send("POST", path, obj)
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
