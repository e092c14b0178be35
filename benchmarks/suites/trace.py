"""A trace of real jobs on virtual time: how long they wait, by placement, guarantees and backfill

The real queue runs on objects from memory, three times: with no set-up, with a guarantee for each
team, and with time limits.
"""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.trace.admission import Moorage
from benchmarks.trace.baselines import EmptiestNode, OnePool
from benchmarks.trace.drawing import Waits, drawing
from benchmarks.trace.jobs import NODE_GPUS, Job, TraceError, read_trace
from benchmarks.trace.simulation import Outcome, simulate
from benchmarks.trace.slices import slices_of, waits_in_slices

_HOUR_S = 3600
_LIMIT_FACTOR, _ESTIMATE_EVERY = 2, 10
_OURS, _EMPTIEST, _POOL = "Moorage", "emptiest node", "one pool"
_FAIR, _GUARANTEED, _SLICE, _NO_LIMITS = "fair order", "guarantees", "own slice", "no limits"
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
    fair = simulate(jobs, Moorage(nodes))
    took = time.process_time() - started
    figures, picture = _placement(jobs, nodes, fair, took)
    figures += (replace(each, place="trace_teams") for each in _teams(jobs, nodes, fair))
    figures += (replace(each, place="trace_limits") for each in _time_limits(jobs, nodes, fair))
    return figures, picture


def _placement(
    jobs: Sequence[Job], nodes: int, fair: Outcome, took: float
) -> tuple[list[Figure], str]:
    waits = {
        _OURS: fair.waits,
        _EMPTIEST: simulate(jobs, EmptiestNode(nodes)).waits,
        _POOL: simulate(jobs, OnePool(nodes)).waits,
    }
    overall, longest, by_size = _means(jobs, waits), _longest(waits), _by_size(jobs, waits)
    by_team = {team: _means(jobs, waits, _of_team(team)) for team in sorted({j.team for j in jobs})}
    figures = [
        _against("Mean wait", overall, _EMPTIEST, 0.2),
        _against("Mean wait", overall, _POOL),
        _against("Longest wait", longest, _EMPTIEST, 0.5),
        _against("Longest wait", longest, _POOL),
        Figure(f"CPU to replay {len(jobs):,} jobs", "s", [took], target=("at most", 600)),
        *(_against(name, each, _EMPTIEST) for name, each in (by_size | by_team).items()),
    ]
    return figures, drawing({"By size": by_size, "By team": by_team})


def _teams(jobs: Sequence[Job], nodes: int, fair: Outcome) -> Iterator[Figure]:
    slices = slices_of(jobs, nodes)
    guarantees = {team: count * NODE_GPUS for team, count in slices.items() if count}
    guaranteed = simulate(jobs, Moorage(nodes, guarantees=guarantees))
    alone = waits_in_slices(jobs, slices)
    compared = [jobs[number] for number in alone]
    groups: dict[str, Callable[[Job], bool]] = {"All teams": lambda job: True}
    groups |= {f"{team} ({gpus} GPUs)": _of_team(team) for team, gpus in guarantees.items()}
    for name, is_in in groups.items():
        for setup, outcome in ((_FAIR, fair), (_GUARANTEED, guaranteed)):
            if any(map(is_in, compared)):
                waits = {_OURS: [outcome.waits[n] for n in alone], _SLICE: list(alone.values())}
                yield _against(f"{name}, {setup}", _means(compared, waits, is_in), _SLICE)
    yield Figure("Jobs that are larger than their slice", "", [len(jobs) - len(alone)])
    both = {_OURS: guaranteed.waits, _FAIR: fair.waits}
    yield _against("Mean wait of all jobs, guarantees", _means(jobs, both), _FAIR)
    yield _against("Longest wait, guarantees", _longest(both), _FAIR)
    lost, work = guaranteed.lost_gpu_seconds, sum(job.gpus * job.duration for job in jobs)
    of_work = ("all jobs", [work / _HOUR_S]) if work else ("", [])
    yield Figure("Lost to reclaim", "GPU-hours", [lost / _HOUR_S], *of_work)
    yield Figure("Evictions", "", [sum(guaranteed.evictions)])
    yield Figure("Most evictions of one job", "", [max(guaranteed.evictions)])


def _time_limits(jobs: Sequence[Job], nodes: int, fair: Outcome) -> Iterator[Figure]:
    queue = Moorage(nodes, limit_factor=_LIMIT_FACTOR, estimate_every=_ESTIMATE_EVERY)
    limited = simulate(jobs, queue).waits
    waits = {_OURS: limited, _NO_LIMITS: fair.waits}
    rows = {"Mean wait": _means(jobs, waits), "Longest wait": _longest(waits)}
    for name, each in (rows | _by_size(jobs, waits)).items():
        yield _against(name, each, _NO_LIMITS)
    late = sum(limited[number] > wait for number, wait in queue.reserved_waits.items())
    yield Figure("Jobs that were given a reserved start", "", [len(queue.reserved_waits)])
    yield Figure("Of those, started later", "", [late], target=("at most", 0))
    estimates = {number: wait for number, wait in queue.estimates.items() if wait is not None}
    yield Figure("Waiting jobs sampled", "", [len(queue.estimates)])
    yield Figure("Of those, given an estimate", "", [len(estimates)])
    if estimates:
        errors = sorted(abs(wait - limited[number]) for number, wait in estimates.items())
        in_time = statistics.fmean(limited[number] <= wait for number, wait in estimates.items())
        hours = {
            "Median estimated wait": statistics.median(estimates.values()),
            "Median real wait": statistics.median(limited[number] for number in estimates),
            "Median error": statistics.median(errors),
            "90th percentile of the error": errors[len(errors) * 9 // 10],
        }
        yield from (Figure(name, "h", [seconds / _HOUR_S]) for name, seconds in hours.items())
        yield Figure("Started no later than estimated", "%", [100 * in_time])


def _of_team(team: str) -> Callable[[Job], bool]:
    return lambda job: job.team == team


def _means(
    jobs: Sequence[Job],
    waits: Mapping[str, Sequence[float]],
    is_in: Callable[[Job], bool] = lambda job: True,
) -> Waits:
    weights = [job.gpus * is_in(job) for job in jobs]
    return {name: statistics.fmean(each, weights) / _HOUR_S for name, each in waits.items()}


def _by_size(jobs: Sequence[Job], waits: Mapping[str, Sequence[float]]) -> dict[str, Waits]:
    present = {name: is_in for name, is_in in _SIZES.items() if any(map(is_in, jobs))}
    return {name: _means(jobs, waits, is_in) for name, is_in in present.items()}


def _longest(waits: Mapping[str, Sequence[float]]) -> Waits:
    return {name: max(each) / _HOUR_S for name, each in waits.items()}


def _against(name: str, waits: Waits, baseline: str, most: float | None = None) -> Figure:
    """There is no ratio to a baseline in which nobody waits."""
    if not waits[baseline]:
        return Figure(f"{name} ({baseline}: none)", "h", [waits[_OURS]])
    return Figure(
        name, "h", [waits[_OURS]], baseline, [waits[baseline]], ("at most", most) if most else None
    )
