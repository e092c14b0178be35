"""What `moorage submit` prints: the objects, and with `--wait` their progress and their end."""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress

import anyio

from controller import Json
from controller.errors import Error
from moorage._jobs.cluster import ClusterAccess
from moorage._jobs.detail import progress
from moorage._jobs.job import JobView, reference_of
from moorage._jobs.screen import OutputFormat, Screen, dump, note
from moorage._jobs.status import ChangePrinter, describe
from moorage._jobs.submit import Submitted
from moorage._jobs.table import table
from moorage._jobs.waiting import wait_for
from reconcilers.api.codes import WaitReason

_MOST_DESCRIBED = 3  # jobs
_UNSEEN_TIMEOUT_S = 2  # No manager may be running.
_DECISION_TIMEOUT_S = 5


async def show_submitted(
    cluster: ClusterAccess,
    submitted: Submitted,
    *,
    dry_run: bool,
    wait: bool,
    output: OutputFormat | None,
    written: Sequence[Json] = (),
) -> None:
    """`written` is printed in place of the server's objects, as a file that can be saved."""
    for text in submitted.notes:
        note(text)
    if not (output or submitted.refusals):
        for obj in submitted.unchanged:
            print(f"{reference_of(obj)} unchanged", flush=True)
        for obj in submitted.created:
            print(reference_of(obj), "is valid (dry run)" if dry_run else "created", flush=True)
    jobs = await _follow(cluster, submitted.jobs) if wait else submitted.jobs
    if output:
        objects = written or [*submitted.companions, *(job.obj for job in jobs)]
        dump(objects, output, as_list=len(objects) > 1)
    if submitted.refusals:
        raise Error("\n".join(submitted.refusals))
    if wait:
        await _report(cluster, jobs, quiet=bool(output))
    elif not dry_run:
        await _say_who_waits(cluster, jobs)


async def _follow(cluster: ClusterAccess, jobs: Sequence[JobView]) -> list[JobView]:
    spread = len({job.namespace for job in jobs}) > 1

    def redraw(jobs: Sequence[JobView]) -> None:
        left = [job for job in jobs if not job.summary.finished]
        shown = left + [job for job in jobs if job.summary.finished]
        rows = table(shown, time.time(), namespaces=spread)
        screen.frame([*rows, *(progress(job.array) for job in left if job.array)])

    with Screen(sys.stderr) as screen:
        show = redraw if screen.is_live else ChangePrinter(screen, namespaces=spread).update
        return await wait_for(cluster, jobs, on_update=show)


async def _say_who_waits(cluster: ClusterAccess, jobs: Sequence[JobView]) -> None:
    """Only the manager knows whether a job can fit, and it says so within moments."""
    seen, start = list(jobs), anyio.current_time()
    patience = anyio.CancelScope(deadline=start + _UNSEEN_TIMEOUT_S)

    def keep(latest: Sequence[JobView]) -> None:
        seen[:] = latest
        if not all(job.is_unseen for job in latest):
            patience.deadline = start + _DECISION_TIMEOUT_S

    with patience, suppress(Error):  # The jobs exist in any case.
        await wait_for(cluster, jobs, until=_is_decided, on_update=keep)
    alike: dict[str, list[JobView]] = {}
    for job in seen:
        summary = job.summary
        if not _is_decided(job):
            alike.setdefault("waiting for the manager: see `moorage status`", []).append(job)
        elif summary.waiting:
            alike.setdefault(f"waiting: {summary.message}", []).append(job)
        elif summary.finished and not summary.succeeded:
            alike.setdefault(f"{summary.state}: {summary.message}", []).append(job)
    for text, (first, *others) in list(alike.items())[:_MOST_DESCRIBED]:
        note(f"the {first} {f'and {len(others)} more are' if others else 'is'} {text}")


def _is_decided(job: JobView) -> bool:
    """Whether the manager has admitted it, or has said why not."""
    is_behind = job.is_unseen or job.status.get("reason") == WaitReason.MISSING_CODE
    return not is_behind and bool(job.summary.message or not job.summary.waiting)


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
