"""Watches what the user may read, so that a page costs the API server no request."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import Generic, NamedTuple, TypeVar

from controller import Event, Informer, Json, Key, Manager, Selector
from controller.errors import Forbidden, UnknownKind
from mappers.labels import APPWRAPPER, RUN, TASK_UID, labels_of, run_id, run_of
from moorage._jobs import gpus
from moorage._jobs.cluster import NODE, POD, ClusterAccess, ListQuery, report_query
from moorage._jobs.job import JobView
from moorage._jobs.kinds import KINDS, VIEWS, view_of
from moorage._jobs.kinds.queued import JOB_NAME
from moorage._jobs.pods import PodView, pods_of
from moorage._jobs.reports import QUEUE
from reconcilers.pods import has_ended, trim

T = TypeVar("T")

_BY_LABEL = "label"
_OWNER_LABELS = TASK_UID, APPWRAPPER, RUN, JOB_NAME  # Each selector of a job starts with one.
_NO_OBJECT = "metadata.name=-"  # A list with this selector tests the right, and reads nothing.


class GpuNode(NamedTuple):
    name: str
    labels: dict[str, str]
    gpus: int
    problem: str
    """Why no pod can be placed there. It is empty for a usable node."""


class GpuPod(NamedTuple):
    """A pod that holds GPUs on a node."""

    namespace: str
    name: str
    node: str
    gpus: int
    owner: str
    """Equal to `owner_of` its job. It is empty for a pod of no job."""


class Collection(Generic[T]):
    """What `convert` makes of each object of an informer. It leaves one out by returning None."""

    def __init__(self, informer: Informer | None, convert: Callable[[Json], T | None]) -> None:
        self.informer, self._convert = informer, convert
        self._items: dict[Key, T] = {}
        if informer:
            informer.subscribe(self._on_event)

    def __iter__(self) -> Iterator[T]:
        return iter(self._items.values())

    @property
    def is_readable(self) -> bool:
        return self.informer is not None

    def get(self, key: Key) -> T | None:
        return self._items.get(key)

    def _on_event(self, event: Event) -> None:
        if event.new is not None and (item := self._convert(event.new)) is not None:
            self._items[event.key] = item
        else:
            self._items.pop(event.key, None)


class Access(NamedTuple):
    """What the user may list. A query is None for what is forbidden, or is not installed."""

    namespace: str
    """Of the jobs. It is empty for all namespaces."""
    jobs: list[ListQuery]
    pods: ListQuery | None
    reports: ListQuery | None
    queues: ListQuery | None
    nodes: ListQuery | None
    notes: list[str]


class DashboardCache:
    def __init__(self, manager: Manager, access: Access) -> None:
        def watch(
            query: ListQuery | None, transform: Callable[[Json], Json] | None = None
        ) -> Informer | None:
            if query is None:
                return None
            kind, where = query.kind, [query.namespace] if query.namespace else []
            informer = manager.watch(
                kind,
                namespaces=where,
                labels=query.labels,
                fields=query.fields,
                transform=transform,
            )
            self._informers.append(informer)
            return informer

        self.access, self._informers = access, list[Informer]()
        self._jobs = {query.kind.name: Collection(watch(query), _job) for query in access.jobs}
        self.reports = Collection[Json](watch(access.reports), lambda report: report)
        self.queues = Collection[Json](watch(access.queues), lambda queue: queue)
        self.nodes = Collection(watch(access.nodes, _trim_node), _gpu_node)
        self.gpu_pods = Collection(watch(access.pods, trim), _gpu_pod)
        if self.gpu_pods.informer:
            self.gpu_pods.informer.add_index(_BY_LABEL, _owner_labels)

    @property
    def jobs(self) -> list[JobView]:
        return [job for of_kind in self._jobs.values() for job in of_kind]

    @property
    def sees_all_pods(self) -> bool:
        return self.access.pods is not None and not self.access.pods.namespace

    @property
    def problem(self) -> str:
        """Why the contents may be out of date. It is empty while every watch is healthy."""
        problems = (informer.problem for informer in self._informers)
        # An operator's CRD may be removed, and its jobs have then gone with it.
        return next((str(p) for p in problems if p and not isinstance(p, UnknownKind)), "")

    def job(self, kind: str, key: Key) -> JobView | None:
        return self._jobs[kind].get(key) if kind in self._jobs else None

    def pods(self, job: JobView) -> list[PodView] | None:
        """Returns None if the user may not list them."""
        informer, query = self.gpu_pods.informer, self.access.pods
        if not (informer and query and query.namespace in ("", job.namespace)):
            return None
        found = []
        for text in job.pod_selectors:
            term, selector = (_BY_LABEL, text.partition(",")[0]), Selector.of(text)
            labelled = informer.peek(namespace=job.namespace, index=term)
            found += [pod for pod in labelled if selector.matches(labels_of(pod))]
        return pods_of(job, found)


@asynccontextmanager
async def watching(cluster: ClusterAccess) -> AsyncIterator[DashboardCache]:
    """Raises `Error` if the cluster cannot be reached, or the user may list no jobs there."""
    manager = Manager("moorage", connection=cluster.connection)
    cache = DashboardCache(manager, await _find_access(cluster.with_stale_reads()))
    async with manager.running():
        yield cache


def owner_of(job: JobView) -> str:
    return _owner(run_id(job.uid, 0))


async def _find_access(cluster: ClusterAccess) -> Access:
    """It asks first, because a watch would retry a refusal silently."""

    async def widest(*queries: ListQuery) -> ListQuery | None:
        for query in queries:
            try:
                await cluster.read(query._replace(fields=_NO_OBJECT))
            except (Forbidden, UnknownKind):
                continue
            return query
        return None

    namespace = cluster.asked_namespace or ""
    if not (namespace or await widest(*(ListQuery(kind) for kind in KINDS))):
        namespace = cluster.namespace
    listing, own = await cluster.jobs(namespace), namespace or cluster.namespace
    pods, reports, queues, nodes = await asyncio.gather(
        widest(ListQuery(POD), ListQuery(POD, own)),
        widest(report_query(""), report_query(own)),
        widest(ListQuery(QUEUE)),
        widest(ListQuery(NODE)),
    )
    return Access(namespace, list(listing.found), pods, reports, queues, nodes, listing.left_out)


def _job(obj: Json) -> JobView | None:
    return view_of(obj) if VIEWS[obj["kind"]].is_job(obj) else None


def _trim_node(node: Json) -> Json:
    status = {key: node.get("status", {}).get(key) for key in ("allocatable", "conditions")}
    return {"metadata": {"labels": labels_of(node)}, "spec": node.get("spec", {}), "status": status}


def _gpu_node(node: Json) -> GpuNode | None:
    if not (count := gpus.of_node(node)):
        return None
    return GpuNode(node["metadata"]["name"], labels_of(node), count, gpus.why_unusable(node))


def _gpu_pod(pod: Json) -> GpuPod | None:
    node, metadata = pod["spec"].get("nodeName"), pod["metadata"]
    if not node or has_ended(pod) or not (count := gpus.of_pod(pod)):
        return None
    return GpuPod(metadata["namespace"], metadata["name"], node, count, _owner(run_of(pod)))


def _owner(run: str) -> str:
    return run.partition("-")[0]


def _owner_labels(pod: Json) -> list[str]:
    labels = labels_of(pod)
    return [f"{key}={labels[key]}" for key in _OWNER_LABELS if key in labels]
