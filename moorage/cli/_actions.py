"""Applies a verb of the client to each chosen job, and prints a line for each."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from controller.errors import Error, TransportError, Unauthorized
from mappers.labels import RETRY_OF_UID, labels_of
from moorage._jobs.filters import JobFilter
from moorage._jobs.job import JobView
from moorage._jobs.screen import note
from moorage._jobs.waiting import wait_for
from moorage.client import AsyncClient, AsyncJob
from moorage.client._client import cluster_of
from moorage.client._job import last_view
from reconcilers.api.codes import TaskPhase
from reconcilers.api.summary import TASK
from reconcilers.times import created_at

_QUIET_S = 5  # After this long, `delete` says what it waits for.


class Targets(NamedTuple):
    names: Sequence[str]
    wanted: JobFilter
    """It chooses the jobs if there are no names."""


async def abort(client: AsyncClient, targets: Targets) -> None:
    async def act(job: AsyncJob) -> None:
        _report(job, await job.abort(), last_view(job).abort_outcome)

    jobs = await _choose(client, targets, "abort", lambda job: not job.summary.finished)
    await _for_each(_stoppable(jobs, targets), act)


async def suspend(client: AsyncClient, targets: Targets) -> None:
    async def act(job: AsyncJob) -> None:
        _report(job, await job.suspend(), "suspended")

    jobs = await _choose(
        client, targets, "suspend", lambda job: not (job.summary.finished or job.is_suspended)
    )
    await _for_each(_stoppable(jobs, targets), act)


async def resume(client: AsyncClient, targets: Targets) -> None:
    async def act(job: AsyncJob) -> None:
        _report(job, await job.resume(), "resumed")

    await _for_each(await _choose(client, targets, "resume", lambda job: job.can_resume), act)


async def retry(client: AsyncClient, targets: Targets) -> None:
    async def act(job: AsyncJob) -> None:
        created = await job.retry()
        for text in created.notes:
            note(text)
        _report(created, True, "created")

    # A job's retry may be in another state than the job, so all of them are listed.
    listed = [] if len(targets.names) == 1 else [last_view(job) for job in await client.jobs()]
    due = _awaiting_retry(listed)
    jobs = await _choose(client, targets, "retry", lambda job: job.uid in due)
    await _for_each(_steps_in_order(jobs, listed), act)


async def delete(client: AsyncClient, targets: Targets, *, wait: bool) -> None:
    async def act(job: AsyncJob) -> None:
        await job.delete(wait=False)
        _report(job, True, "deleted")

    await _for_each(jobs := await _choose(client, targets, "delete", lambda _: True), act)
    if wait and jobs:
        await _wait_until_gone(client, [last_view(job) for job in jobs])


ACTIONS = {action.__name__: action for action in (abort, suspend, resume, retry)}


async def _choose(
    client: AsyncClient, targets: Targets, verb: str, applies_to: Callable[[JobView], bool]
) -> list[AsyncJob]:
    """Every name is looked up first, so that nothing is done if one is misspelt."""
    if targets.names:
        named = [await client.get(name) for name in targets.names]
        return list({last_view(job).uid: job for job in named}.values())
    found = await client.jobs(labels=targets.wanted.labels, state=targets.wanted.states)
    if not (jobs := [job for job in found if applies_to(last_view(job))]):
        note(f"{targets.wanted.none_in(client.namespace)} to {verb}")
    # The end of the queue goes first, or each job would be admitted as the one before it stops.
    return jobs if verb in ("resume", "retry") else jobs[::-1]


def _awaiting_retry(jobs: Sequence[JobView]) -> set[str]:
    """Of a job and its retries, only the newest has work left, and only if it did not succeed."""
    by_age = sorted(jobs, key=lambda job: (created_at(job.obj), len(job.name), job.name))
    newest = {_original(job): job for job in by_age}
    unsuccessful = TaskPhase.FAILED, TaskPhase.ABORTED
    return {job.uid for job in newest.values() if job.summary.state in unsuccessful}


def _steps_in_order(jobs: list[AsyncJob], listed: Sequence[JobView]) -> list[AsyncJob]:
    """A step's retry follows that of the step before it, which must therefore exist first."""
    originals = {job.name: _original(job) for job in listed if job.kind == TASK}
    steps = TopologicalSorter[str]()
    for job in map(last_view, jobs):
        after = job.spec.get("after", ()) if job.kind == TASK else ()
        steps.add(_original(job), *filter(None, map(originals.get, after)))
    try:
        places = {uid: place for place, uid in enumerate(steps.static_order())}
    except CycleError:  # The steps of the cycle will each be refused, and the other jobs go on.
        return jobs
    return sorted(jobs, key=lambda job: places[_original(last_view(job))])


def _original(job: JobView) -> str:
    """The UID of the job that was submitted, of which this may be a retry."""
    return labels_of(job.obj).get(RETRY_OF_UID, job.uid)


def _stoppable(jobs: list[AsyncJob], targets: Targets) -> list[AsyncJob]:
    """Raises if a named job cannot be stopped, before any other is."""
    for job in jobs if targets.names else ():
        last_view(job).check_stop()
    return jobs


async def _for_each(jobs: Sequence[AsyncJob], act: Callable[[AsyncJob], Awaitable[None]]) -> None:
    """One job's refusal does not keep the verb from the others."""
    refusals = []
    for job in jobs:
        try:
            await act(job)
        except (TransportError, Unauthorized):
            raise
        except Error as error:
            refusals.append(str(error))
    if refusals:
        raise Error("\n".join(refusals))


def _report(job: AsyncJob, has_changed: bool, outcome: str) -> None:
    view = last_view(job)
    if not has_changed:
        outcome = "is already suspended" if view.can_resume else "is not suspended"
        if view.summary.finished and not view.can_resume:
            outcome = f"had already ended as {view.summary.state}"
    print(view.reference, outcome, flush=True)


async def _wait_until_gone(client: AsyncClient, jobs: Sequence[JobView]) -> None:
    async def explain_delay() -> None:
        await asyncio.sleep(_QUIET_S)
        note(
            "waiting for the pods to stop, and for the manager to clean up. "
            "Ctrl-C ends only the waiting"
        )

    explaining = asyncio.create_task(explain_delay())
    try:
        await wait_for(cluster_of(client), jobs, until=lambda _: False)
    finally:
        explaining.cancel()
