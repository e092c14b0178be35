"""Each node's GPUs, who holds them, and for whom they are reserved."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from controller import Json, Key
from moorage._dashboard.cache import GpuNode, GpuPod, owner_of
from moorage._dashboard.pages.overview import Overview, link_to
from moorage._dashboard.pages.queue import team_row

_RACK = re.compile(r"(^|[-./_])rack([-._]|$)")
_ZONE = "topology.kubernetes.io/zone"


def cluster_page(overview: Overview, group_by: str | None, chosen: str) -> Json:
    """`group_by` is a label of nodes, and `chosen` the node whose pods are listed."""
    cache, pods = overview.cache, defaultdict[str, list[GpuPod]](list)
    for pod in cache.gpu_pods:
        pods[pod.node].append(pod)
    # What is free can be told only from all nodes and all pods.
    is_whole = cache.nodes.is_readable and cache.sees_all_pods
    if is_whole:
        nodes = list(cache.nodes)
    else:
        nodes = [GpuNode(name, {}, sum(pod.gpus for pod in pods[name]), "") for name in pods]
    labels = _groupings(nodes)
    if group_by is None or group_by not in ("", *labels):  # An address may outlive a label.
        group_by = _default_grouping(labels)
    reserved, groups = _reservations(overview), defaultdict[str, list[Json]](list)
    for node in sorted(nodes, key=lambda node: _natural(node.name)):
        used = Counter[str]()
        for pod in pods[node.name]:
            used[overview.team_of(pod.namespace)] += pod.gpus
        groups[node.labels.get(group_by, "")].append(
            {
                "name": node.name,
                "gpus": node.gpus,
                "used": sorted(used.items()),
                "free": max(node.gpus - used.total(), 0),
                "problem": node.problem,
                "reserved": any(node.name in each["nodes"] for each in reserved),
            }
        )
    return {
        "whole": is_whole,
        "mayListNodes": cache.nodes.is_readable,
        "mayListPods": cache.gpu_pods.is_readable,
        "teams": [] if is_whole else list(map(team_row, overview.teams)),
        "labels": labels,
        "groupBy": group_by,
        "groups": [(name, groups[name]) for name in sorted(groups, key=_natural)],
        "reservations": [
            each | {"nodes": len(each["nodes"]), "hasChosen": chosen in each["nodes"]}
            for each in reserved
        ],
        "pods": _pods(overview, pods.get(chosen, [])),
    }


def _groupings(nodes: Collection[GpuNode]) -> list[str]:
    """The labels that divide the nodes into groups, and do not merely name each node."""
    values = defaultdict[str, set[str]](set)
    for node in nodes:
        for key, value in node.labels.items():
            values[key].add(value)
    return sorted(key for key in values if _RACK.search(key) or 1 < len(values[key]) < len(nodes))


def _default_grouping(labels: list[str]) -> str:
    """Kubernetes has no standard label for a rack."""
    return next(filter(_RACK.search, labels), _ZONE if _ZONE in labels else "")


def _reservations(overview: Overview) -> list[Json]:
    found = []
    for report in overview.cache.reports:
        namespace = report["metadata"]["namespace"]
        for each in report.get("reservations") or ():
            job = overview.cache.job(each["kind"], Key(namespace, each["name"]))
            if job and not job.may_wait:  # A report lags behind its jobs.
                continue
            start = job and overview.reserved_start(job)
            where = {"namespace": namespace, "team": overview.team_of(namespace)}
            found.append(each | where | {"nodes": set(each["nodes"]), "start": start or None})
    return found


def _pods(overview: Overview, pods: list[GpuPod]) -> list[Json]:
    jobs = {owner_of(job): link_to(job) for job in overview.cache.jobs} if pods else {}
    return [
        pod._asdict() | {"team": overview.team_of(pod.namespace), "job": jobs.get(pod.owner)}
        for pod in sorted(pods)
    ]


def _natural(name: str) -> list[str | int]:
    """A sort key by which node-2 comes before node-10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if number % 2 else part for number, part in enumerate(parts)]
