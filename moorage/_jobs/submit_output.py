"""What `moorage submit` prints: the objects, and with `--wait` their progress and their end."""

import sys
import time
from collections.abc import Sequence

import anyio

from controller.errors import Error
from moorage._jobs.cluster import ClusterAccess
from moorage._jobs.detail import progress
from moorage._jobs.job import JobView, reference_of
from moorage._jobs.screen import OutputFormat, Screen, dump, note
from moorage._jobs.status import ChangePrinter, describe
from moorage._jobs.submit import Submitted
from moorage._jobs.table import table
from moorage._jobs.waiting import wait_for

_MOST_DESCRIBED = 3  # jobs, after a wait


async def show_submitted(
    cluster: ClusterAccess,
    submitted: Submitted,
    *,
    dry_run: bool,
    wait: bool,
    output: OutputFormat | None,
) -> None:
    for text in submitted.notes:
        note(text)
    if not output:
        for obj in submitted.unchanged:
            print(f"{reference_of(obj)} unchanged", flush=True)
        for obj in submitted.created:
            print(reference_of(obj), "is valid (dry run)" if dry_run else "created", flush=True)
    jobs = await _follow(cluster, submitted.jobs) if wait else submitted.jobs
    if output:
        objects = [*submitted.companions, *(job.obj for job in jobs)]
        dump(objects, output, as_list=len(objects) > 1)
    if wait:
        await _report(cluster, jobs, quiet=bool(output))


async def _follow(cluster: ClusterAccess, jobs: Sequence[JobView]) -> list[JobView]:
    spread = len({job.namespace for job in jobs}) > 1

    def redraw(jobs: Sequence[JobView]) -> None:
        left = [job for job in jobs if not job.summary.finished]
        shown = left + [job for job in jobs if job.summary.finished]
        rows = table(shown, time.time(), namespaces=spread)
        screen.frame([*rows, *(progress(job.array) for job in left if job.array)])

    with Screen(sys.stderr) as screen:
        show = redraw if screen.is_live else ChangePrinter(screen, namespaces=spread).update
        try:
            return await wait_for(cluster, jobs, on_update=show)
        except anyio.get_cancelled_exc_class():
            note("stopped waiting. What was submitted goes on: `moorage abort` stops it")
            raise


async def _report(cluster: ClusterAccess, jobs: Sequence[JobView], *, quiet: bool) -> None:
    failed = [job for job in jobs if job.summary.finished and not job.summary.succeeded]
    deleted = [job for job in jobs if not job.summary.finished]
    if not quiet:
        screen = Screen(sys.stdout)
        for job in (jobs if len(jobs) == 1 else failed)[:_MOST_DESCRIBED]:
            if job.summary.finished:
                screen.print([[], *await describe(cluster, job)])
        if len(jobs) > 1:
            spread = len({job.namespace for job in jobs}) > 1
            screen.print([[], *table(jobs, time.time(), namespaces=spread)])
    endings = [f"the {job} ended as {job.summary.state}" for job in failed]
    if endings := endings + [f"the {job} was deleted before it ended" for job in deleted]:
        raise Error("\n".join(endings))
