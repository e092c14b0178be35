"""A trace of real jobs on virtual time: how long they wait, by how nodes are chosen

The real queue runs on objects from memory, with holds off.
"""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.trace.admission import Moorage
from benchmarks.trace.baselines import EmptiestNode, OnePool
from benchmarks.trace.drawing import Waits, drawing
from benchmarks.trace.jobs import NODE_GPUS, Job, TraceError, read_trace
from benchmarks.trace.simulation import waits_of

_HOUR_S = 3600
_OURS, _EMPTIEST, _POOL = "Moorage", "emptiest node", "one pool"
_SIZES: Mapping[str, Callable[[Job], bool]] = {
    f"Under {NODE_GPUS} GPUs": lambda job: job.gpus < NODE_GPUS,
    f"{NODE_GPUS} GPUs": lambda job: job.gpus == NODE_GPUS,
    f"Over {NODE_GPUS} GPUs": lambda job: job.gpus > NODE_GPUS,
}


def replay(trace: Path, nodes: int) -> tuple[list[Figure], str]:
    """Returns the figures, and an SVG of the waits by size and by team. Raises `TraceError`."""
    jobs = read_trace(trace)
    if (needed := max(job.pods[0] for job in jobs)) > nodes:
        raise TraceError(f"the largest job needs {needed:,} nodes: pass --nodes {needed} or more")
    started = time.process_time()
    waits = {_OURS: waits_of(jobs, Moorage(nodes))}
    took = time.process_time() - started
    waits |= {_EMPTIEST: waits_of(jobs, EmptiestNode(nodes)), _POOL: waits_of(jobs, OnePool(nodes))}

    def means(is_in: Callable[[Job], bool]) -> Waits:
        return {name: _weighted_mean(jobs, each, is_in) for name, each in waits.items()}

    overall, longest = means(lambda job: True), {n: max(w) / _HOUR_S for n, w in waits.items()}
    by_size = {name: means(is_in) for name, is_in in _SIZES.items() if any(map(is_in, jobs))}
    by_team = {team: means(_of_team(team)) for team in sorted({job.team for job in jobs})}
    figures = [
        _against("Mean wait", overall, _EMPTIEST, 0.2),
        _against("Mean wait", overall, _POOL),
        _against("Longest wait", longest, _EMPTIEST, 0.5),
        _against("Longest wait", longest, _POOL),
        Figure(f"CPU to replay {len(jobs):,} jobs", "s", [took], target=("at most", 600)),
        *(_against(name, each, _EMPTIEST) for name, each in (by_size | by_team).items()),
    ]
    return figures, drawing({"By size": by_size, "By team": by_team})


def _of_team(team: str) -> Callable[[Job], bool]:
    return lambda job: job.team == team


def _weighted_mean(jobs: Sequence[Job], waits: list[float], is_in: Callable[[Job], bool]) -> float:
    return statistics.fmean(waits, [job.gpus * is_in(job) for job in jobs]) / _HOUR_S


def _against(name: str, waits: Waits, baseline: str, most: float | None = None) -> Figure:
    """There is no ratio to a baseline in which nobody waits."""
    if not waits[baseline]:
        return Figure(f"{name} ({baseline}: none)", "h", [waits[_OURS]])
    return Figure(
        name, "h", [waits[_OURS]], baseline, [waits[baseline]], ("at most", most) if most else None
    )
