"""`moorage submit`: checks all of a file, creates its jobs, and may wait for them."""

import sys
import time
from collections.abc import Sequence

import anyio

from controller import Json, Kind
from controller.errors import (
    AlreadyExists,
    ApiError,
    BadRequest,
    ConfigError,
    Error,
    Forbidden,
    Invalid,
    NotFound,
    UnknownKind,
)
from moorage._jobs.cluster import POD, ClusterAccess, ListQuery, job_query, jobs_in
from moorage._jobs.detail import progress
from moorage._jobs.job import JobView
from moorage._jobs.kinds import VIEWS, view_of
from moorage._jobs.refusals import explain
from moorage._jobs.screen import OutputFormat, Screen, dump, note
from moorage._jobs.status import TICK_S, ChangePrinter, describe
from moorage._jobs.submission import Submission, pod_templates, prepare, with_namespaces
from moorage._jobs.table import table
from moorage._render.documents import Document

_POD_TEMPLATE = Kind("v1", "PodTemplate")
_MOST_DESCRIBED = 3  # jobs, after a wait
_UNDO_TIMEOUT_S = 30


async def submit(
    cluster: ClusterAccess,
    documents: Sequence[Document],
    *,
    priority: int | None,
    dry_run: bool,
    wait: bool,
    output: OutputFormat | None,
) -> None:
    documents = with_namespaces(documents, cluster.asked_namespace, cluster.namespace)
    templates = [await _pod_template(cluster, *key) for key in sorted(pod_templates(documents))]
    submissions = prepare(documents, templates, priority)
    jobs = []
    for each in submissions:
        jobs.append(await _create(cluster, each, dry_run=True))
        await _dry_run_children(cluster, each)
    if not dry_run:
        jobs = await _create_all(cluster, submissions)
    if not output:
        for job in jobs:
            print(f"{job.reference} {'is valid (dry run)' if dry_run else 'created'}", flush=True)
    deleted: list[JobView] = []
    if wait:
        jobs, deleted = await _wait(cluster, jobs)
    if output:
        dump([job.obj for job in jobs], output, as_list=len(submissions) > 1)
    if wait:
        await _report(cluster, jobs, deleted, quiet=bool(output))


async def _pod_template(cluster: ClusterAccess, namespace: str, name: str) -> Json:
    """Returns an empty PodTemplate if the user may not read it, as with the `edit` role."""
    try:
        return await cluster.client.get(_POD_TEMPLATE, name, namespace=namespace)
    except Forbidden:
        return {
            "apiVersion": _POD_TEMPLATE.api_version,
            "kind": _POD_TEMPLATE.name,
            "metadata": {"name": name, "namespace": namespace},
            "template": {"spec": {"containers": []}},
        }
    except (NotFound, ValueError):
        raise ConfigError(
            f"spec.podTemplateName: there is no PodTemplate {name} in the namespace {namespace}. "
            "Create it first, or correct the name"
        ) from None


async def _create(cluster: ClusterAccess, submission: Submission, *, dry_run: bool) -> JobView:
    job, where = submission.job, submission.document.where
    try:
        return view_of(await cluster.client.create(job, dry_run=dry_run, strict=True))
    except UnknownKind:
        raise cluster.not_installed(VIEWS[job["kind"]].kind) from None
    except AlreadyExists:
        raise Error(
            f"{where(('metadata', 'name'))}: the {job['kind']} {job['metadata'].get('name')} "
            "already exists. Delete it, choose another name, or use metadata.generateName"
        ) from None
    except (Forbidden, NotFound) as error:
        raise Error(f"{where()}: {error}\nCheck -n and --context") from None
    except ApiError as error:
        raise Error(explain(submission.document, (), error)) from None


async def _dry_run_children(cluster: ClusterAccess, submission: Submission) -> None:
    """Only the API server has the schemas of pods and wrapped objects, so it checks them."""
    incomplete = VIEWS[submission.job["kind"]].manager_completes_children
    for path, child in submission.children.items():
        if incomplete and child["kind"] != POD.name:  # Its form depends on the operator's version.
            continue
        try:
            await cluster.client.create(child, dry_run=True, strict=True)
        except (BadRequest, Invalid) as error:
            if incomplete and isinstance(error, Invalid):  # The manager may supply what it lacks.
                continue
            raise Error(explain(submission.document, path, error)) from None
        except (ApiError, UnknownKind):
            continue  # The job can wait for a quota, a permission, a free name or an operator.


async def _create_all(cluster: ClusterAccess, submissions: Sequence[Submission]) -> list[JobView]:
    """A dry run cannot foresee everything, such as a quota that allows only some of the jobs."""
    created: list[JobView] = []
    try:
        for each in submissions:
            created.append(await _create(cluster, each, dry_run=False))
    except BaseException:
        with anyio.move_on_after(_UNDO_TIMEOUT_S, shield=True):
            while created:
                try:
                    await cluster.client.delete(created[-1].obj, missing_ok=True)
                except Error:
                    break
                created.pop()
        for job in created:
            note(f"{job.reference} was created, and could not be deleted again")
        raise
    return created


async def _wait(
    cluster: ClusterAccess, jobs: Sequence[JobView]
) -> tuple[list[JobView], list[JobView]]:
    """Returns each job as it was last seen, and the jobs that were deleted before they ended."""
    namespaces = {job.namespace for job in jobs}
    queries = [job_query(jobs[0])]
    if len(jobs) > 1:
        queries = [ListQuery(job.kind, job.namespace) for job in jobs]
    for query in set(queries):
        await cluster.read(query)
    seen = {job.uid: job for job in jobs}
    with Screen(sys.stderr) as screen:
        changes = ChangePrinter(screen, namespaces=len(namespaces) > 1)
        try:
            async with cluster.watch(queries) as feed:
                while True:
                    present = {job.uid: job for job in jobs_in(await feed.next(TICK_S))}
                    seen = {uid: present.get(uid, job) for uid, job in seen.items()}
                    jobs = list(seen.values())
                    left = [job for job in jobs if not job.summary.finished]
                    if screen.is_live:
                        shown = left + [job for job in jobs if job.summary.finished]
                        rows = table(shown, time.time(), namespaces=len(namespaces) > 1)
                        screen.frame([*rows, *(progress(job.array) for job in left if job.array)])
                    else:
                        changes.update(jobs)
                    if not any(job.uid in present for job in left):
                        return jobs, left
        except anyio.get_cancelled_exc_class():
            note("stopped waiting. What was submitted goes on: `moorage abort` stops it")
            raise
    raise AssertionError("the watch ends only by a return or an error")


async def _report(
    cluster: ClusterAccess, jobs: Sequence[JobView], deleted: Sequence[JobView], *, quiet: bool
) -> None:
    failed = [job for job in jobs if job.summary.finished and not job.summary.succeeded]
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
