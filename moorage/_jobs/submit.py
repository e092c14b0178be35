"""Checks all of a file, and creates its objects. It prints nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from controller import Json, Kind
from controller.errors import ConfigError, Forbidden, NotFound, UnknownKind
from mappers.labels import QUEUED, labels_of
from moorage._jobs.cluster import ClusterAccess
from moorage._jobs.companions import find_existing
from moorage._jobs.creation import create_all, dry_run_all
from moorage._jobs.job import JobView
from moorage._jobs.kinds import VIEWS, view_of
from moorage._jobs.submission import pod_templates, prepare, with_namespaces
from moorage._render.documents import Document
from reconcilers.api.summary import TASK

_POD_TEMPLATE = Kind("v1", "PodTemplate")


@dataclass(frozen=True)
class Submitted:
    unchanged: list[Json]
    """The objects that an earlier submission had already created."""
    created: list[Json]
    notes: list[str]
    """What the user should be told."""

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
    templates = [await _pod_template(cluster, *key) for key in sorted(pod_templates(documents))]
    submissions = prepare(documents, templates, priority)
    if any(QUEUED in labels_of(each.obj) for each in submissions):
        await _check_installed(cluster)
    existing, new = [], []
    for each in submissions:
        if not each.is_job and (found := await find_existing(cluster.client, each)):
            existing.append(found)
        else:
            new.append(each)
    objects = await dry_run_all(cluster, new)
    if not dry_run:
        objects = await create_all(cluster, new)
    return Submitted(existing, objects, [text for each in submissions for text in each.notes])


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


async def _check_installed(cluster: ClusterAccess) -> None:
    """The server would take a labelled job all the same, and it would stay suspended for ever."""
    try:
        await cluster.client.resolve(TASK)
    except UnknownKind:
        raise cluster.not_installed(TASK) from None
