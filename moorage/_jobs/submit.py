"""Checks all of a file, and creates its objects. It prints nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import anyio
from anyio.to_thread import run_sync

from controller import Json, Kind
from controller.errors import ConfigError, Error, Forbidden, NotFound, UnknownKind
from mappers.labels import QUEUED, labels_of
from moorage import _code
from moorage._jobs.cluster import ClusterAccess
from moorage._jobs.companions import check_unchanged
from moorage._jobs.creation import create, create_all
from moorage._jobs.dry_run import IncompletePod, obstacles
from moorage._jobs.folders import with_archives
from moorage._jobs.job import JobView
from moorage._jobs.kinds import VIEWS, view_of
from moorage._jobs.resubmission import check_resumable, is_from_same_file, with_digest
from moorage._jobs.steps import refuse_cycles, unknown_names
from moorage._jobs.submission import Submission, pod_templates, prepare, with_namespaces
from moorage._jobs.waiting import wait_for
from moorage._render.documents import Document
from reconcilers.api.summary import TASK
from reconcilers.pods import is_terminating

_POD_TEMPLATE = Kind("v1", "PodTemplate")
_UNLESS_SUPPLIED = "It will fail, unless your administrator's default PodTemplate has that"
_DELETION_TIMEOUT_S = 60  # This is twice the default grace period of a pod.


@dataclass(frozen=True)
class Submitted:
    unchanged: list[Json]
    """The objects that an earlier submission had already created."""
    created: list[Json]
    notes: list[str]
    """What the user should be told."""
    refusals: Sequence[str] = ()
    """After a dry run: the refusals for which a job would wait outside the queue."""

    @property
    def jobs(self) -> list[JobView]:
        return [view_of(obj) for obj in self.unchanged + self.created if obj["kind"] in VIEWS]

    @property
    def companions(self) -> list[Json]:
        return [obj for obj in self.unchanged + self.created if obj["kind"] not in VIEWS]


async def submit(
    cluster: ClusterAccess,
    documents: Sequence[Document],
    *,
    priority: int | None = None,
    dry_run: bool = False,
) -> Submitted:
    """Creates all of the objects, or raises `Error` and leaves none."""
    documents = with_namespaces(documents, cluster.asked_namespace, cluster.namespace)
    keys = sorted(pod_templates(documents))
    templates = {key: await _pod_template(cluster, *key) for key in keys}
    bases = [found or _empty_template(*key) for key, found in templates.items()]
    submissions = await run_sync(_prepare, documents, bases, priority, abandon_on_cancel=True)
    if any(QUEUED in labels_of(each.obj) for each in submissions):
        await _check_installed(cluster)
    existing, new = await _split_existing(cluster, submissions)
    unread = {key for key, found in templates.items() if not found}
    tried, incomplete = await _dry_run(cluster, new, unread)
    if dry_run and incomplete:
        raise incomplete[0]
    unsent = [each for each, found in existing if _code.is_pending(found)] + new
    archives = {each.archive.digest: each.archive for each in unsent if each.archive}
    notes = [
        *(text for each in archives.values() for text in each.notes(dry_run=dry_run)),
        *(text for each in submissions for text in each.notes),
        *await unknown_names(cluster.client, submissions),
        *(f"{' '.join(str(each).splitlines())}. {_UNLESS_SUPPLIED}" for each in incomplete),
    ]
    if dry_run:
        return replace(tried, unchanged=[obj for _, obj in existing], notes=notes + tried.notes)
    unchanged = [
        await _code.send(cluster.client, found, each.archive) if each.archive else found
        for each, found in existing
    ]
    return Submitted(unchanged, await create_all(cluster, new), notes)


def _prepare(
    documents: Sequence[Document], templates: Sequence[Json], priority: int | None
) -> list[Submission]:
    """A long file or a large folder takes seconds, so this runs in a thread."""
    submissions = prepare(documents, templates, priority)
    refuse_cycles(submissions)
    return with_digest(with_archives(submissions))


async def _dry_run(
    cluster: ClusterAccess, submissions: Sequence[Submission], unread: set[tuple[str, str]]
) -> tuple[Submitted, list[IncompletePod]]:
    """`unread` has the PodTemplates that the user may not read."""
    objects, notes, refusals, incomplete = [], list[str](), list[str](), []
    for each in submissions:
        document = each.document
        objects.append(await create(cluster, each, dry_run=True))
        if each.archive:
            await _code.check(cluster.client, each.namespace, each.archive)
        may_lack_parts = bool(unread & pod_templates([document]))
        try:
            found = await obstacles(cluster.client, each, may_lack_parts=may_lack_parts)
        except IncompletePod as error:
            incomplete.append(error)
            continue
        for obstacle in found:
            text = f"{document.where()}: {document.title} would wait: {obstacle.cause}"
            (notes if obstacle.is_quota else refusals).append(text)  # The queue waits for quota.
    return Submitted([], objects, notes, refusals), incomplete


async def _split_existing(
    cluster: ClusterAccess, submissions: Sequence[Submission]
) -> tuple[list[tuple[Submission, Json]], list[Submission]]:
    """Returns what an earlier submission has created, and what is still to be created."""
    pairs = [(each, await _find(cluster, each)) for each in submissions]
    existing = [(each, found) for each, found in pairs if found]
    for each, found in existing:
        if not each.is_job:
            check_unchanged(each, found)
    check_resumable([(each, found) for each, found in pairs if each.is_job])
    return existing, [each for each, found in pairs if not found]


async def _find(cluster: ClusterAccess, submission: Submission) -> Json | None:
    obj, name = submission.obj, submission.name
    kind, namespace = Kind(obj["apiVersion"], obj["kind"]), submission.namespace
    try:
        found = await cluster.client.find(kind, name, namespace=namespace) if name else None
    except (Forbidden, UnknownKind):  # Its creation then says what is wrong.
        return None
    if not (found and submission.is_job and is_terminating(found)):
        return found
    # An interrupted submission deletes its jobs again, and each stays until its pods have stopped.
    if is_from_same_file(submission, found):
        with anyio.move_on_after(_DELETION_TIMEOUT_S):
            await wait_for(cluster, [view_of(found)], until=lambda _: False)
            return None
    raise Error(f"{submission.document.title} is still being deleted. Try again once it is gone")


async def _pod_template(cluster: ClusterAccess, namespace: str, name: str) -> Json | None:
    """Returns None if the user may not read it, as with the `edit` role."""
    try:
        return await cluster.client.get(_POD_TEMPLATE, name, namespace=namespace)
    except Forbidden:
        return None
    except (NotFound, ValueError):
        raise ConfigError(
            f"spec.podTemplateName: there is no PodTemplate {name} in the namespace {namespace}. "
            "Create it first, or correct the name"
        ) from None


def _empty_template(namespace: str, name: str) -> Json:
    return {
        "apiVersion": _POD_TEMPLATE.api_version,
        "kind": _POD_TEMPLATE.name,
        "metadata": {"name": name, "namespace": namespace},
        "template": {"spec": {"containers": []}},
    }


async def _check_installed(cluster: ClusterAccess) -> None:
    """The server would take a labelled job all the same, and it would stay suspended for ever."""
    try:
        await cluster.client.resolve(TASK)
    except UnknownKind:
        raise cluster.not_installed(TASK) from None
