"""The cluster divided among the teams, and the waits if each could use only its own slice."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from benchmarks.trace.baselines import OnePool
from benchmarks.trace.jobs import Job
from benchmarks.trace.simulation import simulate


def slices_of(jobs: Sequence[Job], nodes: int) -> dict[str, int]:
    """Whole nodes by team, in proportion to its GPU-hours. Each has one, if there are enough."""
    used: dict[str, float] = defaultdict(float)
    for job in jobs:
        used[job.team] += job.gpus * job.duration
    total, slices = sum(used.values()) or 1, dict.fromkeys(sorted(used), 0)
    for _ in range(nodes):
        neediest = min(slices, key=lambda t: (slices[t] > 0, slices[t] - nodes * used[t] / total))
        slices[neediest] += 1
    return slices


def waits_in_slices(jobs: Sequence[Job], slices: Mapping[str, int]) -> dict[int, float]:
    """By job. One that is larger than its team's slice would never run, and is left out."""
    waits: dict[int, float] = {}
    for team, nodes in slices.items():
        own = {n: job for n, job in enumerate(jobs) if job.team == team and job.pods[0] <= nodes}
        waits.update(zip(own, simulate(list(own.values()), OnePool(nodes)).waits, strict=True))
    return waits
