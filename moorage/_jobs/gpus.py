"""Counts the used and the free GPUs, from the objects that the user may read."""

from collections import Counter
from collections.abc import Iterable, Sequence

from controller import Json
from reconcilers.resources import ONE, amounts, clamp_quantities, gpus_in, gpus_of, is_gpu
from reconcilers.workloads import pod_sets


def offered(nodes: Iterable[Json]) -> dict[str, int]:
    """Returns the GPUs of each ready, schedulable node that has some, by the node's name."""
    counts = {node["metadata"]["name"]: of_node(node) for node in nodes if not why_unusable(node)}
    return {name: count for name, count in counts.items() if count}


def of_node(node: Json) -> int:
    return _count(node.get("status", {}).get("allocatable"))


def why_unusable(node: Json) -> str:
    """It is empty for a node on which pods can be placed."""
    conditions = node.get("status", {}).get("conditions") or ()
    if not any((each["type"], each["status"]) == ("Ready", "True") for each in conditions):
        return "not ready"
    return "cordoned" if node.get("spec", {}).get("unschedulable") else ""


def in_cluster(nodes: Iterable[Json], pods: Iterable[Json]) -> str:
    """`pods` must be all the scheduled pods that have not ended, in every namespace."""
    free, used = offered(nodes), 0
    for pod in pods:
        used += (requested := of_pod(pod))
        if (node := pod["spec"].get("nodeName")) in free:
            free[node] = max(free[node] - requested, 0)
    total, most = sum(free.values()), max(free.values(), default=0)
    spread = f" (at most {most} on one node)" if most < total else ""
    return f"GPUs: {used} used, {total} free{spread}"


def in_namespace(namespace: str, pods: Iterable[Json], quotas: Sequence[Json]) -> str:
    """Returns the line for a tenant, which is empty if the namespace has no GPU pod or quota."""
    used = sum(map(of_pod, pods))
    left = [
        (max(_count({gpu: hard}) - _count({gpu: status.get("used", {}).get(key, 0)}), 0), name)
        for name, status in ((q["metadata"]["name"], q.get("status", {})) for q in quotas)
        for key, hard in status.get("hard", {}).items()
        if is_gpu(gpu := key.removeprefix("requests."))
    ]
    if left:
        return f"GPUs: {used} used in {namespace}, {min(left)[0]} free in its quota {min(left)[1]}"
    if used:
        return f"GPUs: {used} used in {namespace}; you may not see how many the cluster has free"
    return ""


def of_resources(resources: Json | None) -> int:
    """Of a container of a Task, in which `gpu` stands for the cluster's GPU resource."""
    given = (resources or {}).get("requests", {}) | (resources or {}).get("limits", {})
    gpus = {name: value for name, value in given.items() if name == "gpu" or is_gpu(name)}
    return sum(amounts(gpus).values()) // ONE


def of_workload(obj: Json) -> int:
    """Stages that never run at the same time count as the largest of them."""
    by_stage = Counter[int | None]()
    for each in pod_sets(obj):
        by_stage[each.stage] += each.count * of_pod(each.template)
    return by_stage.pop(None, 0) + max(by_stage.values(), default=0)


def _count(quantities: Json | None) -> int:
    gpus = {name: value for name, value in (quantities or {}).items() if is_gpu(name)}
    clamp_quantities(gpus)
    return gpus_in(amounts(gpus).items())


def of_pod(pod: Json) -> int:
    try:
        return gpus_of(pod["spec"])
    except ValueError:  # The server accepts a quantity such as 1e400, which no node has.
        return 0
