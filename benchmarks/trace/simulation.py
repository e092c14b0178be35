"""The clock of a replay. Starts and stops take no time."""

import heapq
from collections.abc import Collection, Sequence
from math import inf
from typing import NamedTuple, Protocol

from benchmarks.trace.jobs import Job


class Step(NamedTuple):
    """What a scheduler has done at one moment. A job that is in both has started over."""

    started: Collection[int]
    evicted: Collection[int] = ()
    wake_at: float = inf
    """When it must decide again, even if no job arrives or ends."""


class Scheduler(Protocol):
    """Jobs are known by their number, which follows their age."""

    def submit(self, number: int, job: Job) -> None: ...

    def end(self, number: int) -> None: ...

    def decide(self, now: float) -> Step: ...


class Outcome(NamedTuple):
    waits: list[float]
    """For each job, the seconds until the start of the attempt that ran to its end."""
    evictions: list[int]
    """For each job, how often it had to start over."""
    lost_gpu_seconds: float


def simulate(jobs: Sequence[Job], scheduler: Scheduler) -> Outcome:
    """Each job must fit into the empty cluster."""
    starts: dict[int, float] = {}
    ends: list[tuple[float, int, int]] = []  # the last two are the job and its attempt
    evictions, lost, submitted, wake_at = [0] * len(jobs), 0.0, 0, inf
    while submitted < len(jobs) or ends or wake_at < inf:
        arrivals = [job.submitted for job in jobs[submitted : submitted + 1]]
        now = min(wake_at, *arrivals, *(end[0] for end in ends[:1]), inf)
        while ends and ends[0][0] <= now:
            _, number, attempt = heapq.heappop(ends)
            if attempt == evictions[number]:
                scheduler.end(number)
        while submitted < len(jobs) and jobs[submitted].submitted <= now:
            scheduler.submit(submitted, jobs[submitted])
            submitted += 1
        started, evicted, wake_at = scheduler.decide(now)
        for number in evicted:
            lost += (now - starts.pop(number)) * jobs[number].gpus
            evictions[number] += 1
        for number in started:
            starts[number] = now
            heapq.heappush(ends, (now + jobs[number].duration, number, evictions[number]))
    waits = [starts[number] - job.submitted for number, job in enumerate(jobs)]
    return Outcome(waits, evictions, lost)
