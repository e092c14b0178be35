"""Watches jobs until each has ended. It prints nothing."""

from collections.abc import Callable, Sequence

from controller import Json
from moorage._jobs.cluster import ClusterAccess, job_query, jobs_among, jobs_in, jobs_query
from moorage._jobs.job import JobView

_TICK_S = 1.0


def _has_ended(job: JobView) -> bool:
    return job.summary.finished


async def wait_for(
    cluster: ClusterAccess,
    jobs: Sequence[JobView],
    *,
    until: Callable[[JobView], bool] = _has_ended,
    on_update: Callable[[Sequence[JobView]], None] = lambda _: None,
) -> list[JobView]:
    """Returns each job as it was last seen. One for which `until` is false was deleted.

    `on_update` gets the jobs after each change, and every second, so that it can redraw ages.
    """
    queries = [job_query(jobs[0])]
    if len(jobs) > 1:
        queries = [jobs_query(job.kind, job.namespace) for job in jobs]
    for query in set(queries):
        await cluster.read(query)
    seen = {job.uid: job for job in jobs}

    def keep_last_state(obj: Json) -> None:
        """A job with a TTL of 0 ends and is deleted between two snapshots."""
        seen.update((job.uid, job) for job in jobs_among([obj]) if job.uid in seen)

    async with cluster.watch(queries) as feed:
        feed.on_deleted = keep_last_state
        while True:
            present = {job.uid: job for job in jobs_in(await feed.next(_TICK_S))}
            seen = {uid: present.get(uid, job) for uid, job in seen.items()}
            on_update(jobs := list(seen.values()))
            if all(until(job) or job.uid not in present for job in jobs):
                return jobs
    raise AssertionError("the watch ends only by a return or an error")
