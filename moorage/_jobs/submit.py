"""`moorage submit`: checks all of a file, creates its jobs, and may wait for them."""

import sys
import time
from collections.abc import Sequence

import anyio

from controller import Json, Kind
from controller._yaml import KeyPath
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
from moorage._jobs.cluster import POD, Cluster, Source, jobs_in, own_source
from moorage._jobs.detail import progress
from moorage._jobs.job import APPWRAPPER, TASK, Job
from moorage._jobs.refusals import explain
from moorage._jobs.screen import Format, Screen, dump, note
from moorage._jobs.status import TICK_S, Changes, describe
from moorage._jobs.submission import ITEMS, Submission, placed, pod_templates, prepare
from moorage._jobs.table import table
from moorage._render.documents import Document

_POD_TEMPLATE = Kind("v1", "PodTemplate")
_MOST_DESCRIBED = 3  # jobs, after a wait
_UNDO_TIMEOUT_S = 30


async def submit(
    cluster: Cluster,
    documents: Sequence[Document],
    *,
    priority: int | None,
    dry_run: bool,
    wait: bool,
    output: Format | None,
) -> None:
    documents = placed(documents, cluster.asked_namespace, cluster.namespace)
    templates = [await _pod_template(cluster, *key) for key in sorted(pod_templates(documents))]
    submissions = prepare(documents, templates, priority)
    jobs = []
    for each in submissions:
        jobs.append(await _create(cluster, each, dry_run=True))
        await _rehearse(cluster, each)
    if not dry_run:
        jobs = await _create_all(cluster, submissions)
    if not output:
        for job in jobs:
            print(f"{job.reference} {'is valid (dry run)' if dry_run else 'created'}", flush=True)
    deleted: list[Job] = []
    if wait:
        jobs, deleted = await _wait(cluster, jobs)
    if output:
        dump([job.obj for job in jobs], output, as_list=len(submissions) > 1)
    if wait:
        await _report(cluster, jobs, deleted, quiet=bool(output))


async def _pod_template(cluster: Cluster, namespace: str, name: str) -> Json:
    """An empty one stands in for one that is hidden: the `edit` role does not cover them."""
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


async def _create(cluster: Cluster, submission: Submission, *, dry_run: bool) -> Job:
    job, where = submission.job, submission.document.where
    try:
        return Job(await cluster.client.create(job, dry_run=dry_run, strict=True))
    except UnknownKind:
        raise cluster.not_installed(TASK if job["kind"] == TASK.name else APPWRAPPER) from None
    except AlreadyExists:
        raise Error(
            f"{where(('metadata', 'name'))}: the {job['kind']} {job['metadata'].get('name')} "
            "already exists. Delete it, choose another name, or use metadata.generateName"
        ) from None
    except (Forbidden, NotFound) as error:
        raise Error(f"{where()}: {error}\nCheck -n and --context") from None
    except ApiError as error:
        raise Error(explain(submission.document, (), error)) from None


async def _rehearse(cluster: Cluster, submission: Submission) -> None:
    """Only the server has the schemas of pods and wrapped objects, so it is asked in a dry run."""
    document, is_task = submission.document, submission.job["kind"] == TASK.name
    for index, child in enumerate(submission.children):
        if is_task and child["kind"] != POD.name:  # its form depends on the operator's version
            continue
        try:
            await cluster.client.create(child, dry_run=True, strict=True)
        except (BadRequest, Invalid) as error:
            if is_task and isinstance(error, Invalid):  # the manager's settings may complete it
                continue
            at: KeyPath = ("spec",) if is_task else (*ITEMS, index, "generictemplate")
            raise Error(explain(document, at, error)) from None
        except (ApiError, UnknownKind):
            continue  # a quota, a right, a name or an operator: the job can wait for those


async def _create_all(cluster: Cluster, submissions: Sequence[Submission]) -> list[Job]:
    """A dry run cannot foresee everything, such as a quota that has room for only some."""
    created: list[Job] = []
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
            note(f"{job.reference} was created, and could not be taken back")
        raise
    return created


async def _wait(cluster: Cluster, jobs: Sequence[Job]) -> tuple[list[Job], list[Job]]:
    """Each as it was last seen, and those that were deleted before they ended."""
    namespaces = {job.namespace for job in jobs}
    sources = [own_source(jobs[0])]
    if len(jobs) > 1:
        sources = [Source(job.kind, job.namespace) for job in jobs]
    for source in set(sources):
        await cluster.read(source)
    seen = {job.uid: job for job in jobs}
    with Screen(sys.stderr) as screen:
        changes = Changes(screen, namespaces=len(namespaces) > 1, positions=False)
        try:
            async with cluster.watch(sources) as feed:
                while True:
                    present = {job.uid: job for job in jobs_in(await feed.next(TICK_S))}
                    seen = {uid: present.get(uid, job) for uid, job in seen.items()}
                    jobs = list(seen.values())
                    left = [job for job in jobs if not job.finished]
                    if screen.is_live:
                        shown = left + [job for job in jobs if job.finished]
                        rows = table(
                            shown, time.time(), namespaces=len(namespaces) > 1, positions=False
                        )
                        screen.frame([*rows, *(progress(job.array) for job in left if job.array)])
                    else:
                        changes.tell(jobs)
                    if not any(job.uid in present for job in left):
                        return jobs, left
        except anyio.get_cancelled_exc_class():
            note("stopped waiting. What was submitted goes on: `moorage abort` stops it")
            raise
    raise AssertionError("the watch ends only by a return or an error")


async def _report(
    cluster: Cluster, jobs: Sequence[Job], deleted: Sequence[Job], *, quiet: bool
) -> None:
    failed = [job for job in jobs if job.finished and not job.succeeded]
    if not quiet:
        screen = Screen(sys.stdout)
        for job in (jobs if len(jobs) == 1 else failed)[:_MOST_DESCRIBED]:
            if job.finished:
                screen.print([[], *await describe(cluster, job)])
        if len(jobs) > 1:
            spread = len({job.namespace for job in jobs}) > 1
            screen.print([[], *table(jobs, time.time(), namespaces=spread, positions=False)])
    endings = [f"the {job} ended as {job.state}" for job in failed]
    if endings := endings + [f"the {job} was deleted before it ended" for job in deleted]:
        raise Error("\n".join(endings))
