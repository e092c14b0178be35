"""The clock of a replay. Starts and stops take no time."""

import heapq
from collections.abc import Iterable, Sequence
from typing import Protocol

from benchmarks.trace.jobs import Job


class Scheduler(Protocol):
    """Jobs are known by their number, which follows their age."""

    def submit(self, number: int, job: Job) -> None: ...

    def end(self, number: int) -> None: ...

    def start_jobs(self, now: float) -> Iterable[int]: ...


def waits_of(jobs: Sequence[Job], scheduler: Scheduler) -> list[float]:
    """The seconds that each job has waited. Each must fit into the empty cluster."""
    waits: dict[int, float] = {}
    ends: list[tuple[float, int]] = []
    submitted = 0
    while submitted < len(jobs) or ends:
        arrivals = [job.submitted for job in jobs[submitted : submitted + 1]]
        now = min(arrivals + [time for time, _ in ends[:1]])
        while ends and ends[0][0] <= now:
            scheduler.end(heapq.heappop(ends)[1])
        while submitted < len(jobs) and jobs[submitted].submitted <= now:
            scheduler.submit(submitted, jobs[submitted])
            submitted += 1
        for number in scheduler.start_jobs(now):
            waits[number] = now - jobs[number].submitted
            heapq.heappush(ends, (now + jobs[number].duration, number))
    return [waits[number] for number in range(len(jobs))]
