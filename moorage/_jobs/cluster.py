"""Finds jobs, and reads or watches what a view needs."""

import asyncio
import difflib
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import NamedTuple, TypeAlias

import anyio

from controller import Client, Connection, Event, Informer, Json, Kind, Manager
from controller.errors import Error, Forbidden, NotFound, UnknownKind
from moorage._jobs.job import JobView
from moorage._jobs.kinds import ALL_KINDS, KINDS, VIEWS, view_of
from moorage._jobs.kinds.queued import explain_not_queued
from moorage._jobs.reports import QUEUE, REPORT, REPORT_NAME, Reports

POD, NODE, _NAMESPACE = Kind("v1", "Pod"), Kind("v1", "Node"), Kind("v1", "Namespace")

_AGENT = "moorage"
_WORD = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_PREFIXES = {
    f"{kind.name.lower()}{plural}{group}".removesuffix("."): kind
    for kind in ALL_KINDS
    for plural in ("", "s")
    for group in ("", f".{kind.group}")
} | {view.short_name: view.kind for view in VIEWS.values() if view.short_name}
_PAUSE_S = 0.2  # The pause between two updates lets one update cover a burst of events.
_COMPLETION_TIMEOUT_S = 3
_ASK_FOR_RIGHT = "Name your namespace with -n, or ask your administrator for that right"


@dataclass(frozen=True)
class JobsOf:
    """The key of a kind's jobs in a snapshot. Pods that are jobs are so kept apart from others."""

    kind: Kind


SnapshotKey: TypeAlias = Kind | JobsOf
ObjectsByKind: TypeAlias = dict[SnapshotKey, list[Json]]


class ListQuery(NamedTuple):
    key: SnapshotKey
    namespace: str = ""
    labels: str = ""
    fields: str = ""

    @property
    def kind(self) -> Kind:
        return self.key.kind if isinstance(self.key, JobsOf) else self.key


class JobListing(NamedTuple):
    found: dict[ListQuery, list[Json]]
    left_out: list[str]
    """A note for each kind whose jobs may be missing."""

    @property
    def objects(self) -> list[Json]:
        return [obj for objects in self.found.values() for obj in objects]


@dataclass(frozen=True)
class ClusterAccess:
    connection: Connection
    client: Client
    asked_namespace: str | None
    allow_stale: bool = False

    def with_stale_reads(self) -> "ClusterAccess":
        """Long lists come sooner but may lag a moment, so use this only to show them."""
        return replace(self, allow_stale=True)

    @property
    def namespace(self) -> str:
        return self.asked_namespace or self.client.namespace

    async def read(self, query: ListQuery) -> list[Json]:
        return await self.client.list(
            query.kind,
            namespace=query.namespace,
            labels=query.labels or None,
            fields=query.fields,
            allow_stale=self.allow_stale,
        )

    async def pods(self, job: JobView) -> list[Json]:
        return [pod for query in pod_queries(job) for pod in await self.read(query)]

    async def pods_if_allowed(self, job: JobView) -> list[Json] | None:
        try:
            return await self.pods(job)
        except Forbidden:
            return None

    async def read_if_allowed(self, query: ListQuery) -> list[Json] | None:
        """Returns None if the user may not list these objects."""
        try:
            return await self.read(query)
        except Forbidden:
            return None

    async def reports(self, namespace: str) -> list[Json]:
        """Raises `Error` if they cannot be read."""
        try:
            reports = await self.read(report_query(namespace))
        except UnknownKind:
            raise self.not_installed(REPORT) from None
        except Forbidden as error:
            raise _with_advice(error) from None
        if not reports:
            await self._check_exists(namespace)
        return reports

    async def reports_if_any(self, namespace: str) -> list[Json] | None:
        """Returns None if the user may not list them, or the cluster's CRDs are older."""
        try:
            return await self.read_if_allowed(report_query(namespace))
        except UnknownKind:
            return None

    async def reports_on(self, job: JobView) -> Reports:
        return Reports(() if job.summary.finished else await self.reports_if_any(job.namespace))

    async def jobs(
        self, namespace: str, kinds: Sequence[Kind] = ALL_KINDS, name: str = "", labels: str = ""
    ) -> JobListing:
        """Raises unless a kind can be read. With `name` it also finds what lacks the label.

        Most clusters lack some of the other projects' kinds, and most users the right to list
        some, so neither gets a note.
        """
        queries = [jobs_query(kind, namespace, name, labels) for kind in kinds]
        answers = await asyncio.gather(*map(self.read, queries), return_exceptions=True)
        listing, absent, errors = JobListing({}, []), set(), list[Error]()
        for query, answer in zip(queries, answers, strict=True):
            kind, is_ours = query.kind, query.kind in KINDS
            if isinstance(answer, list):
                listing.found[query] = answer
            elif isinstance(answer, UnknownKind | NotFound):
                absent.add(kind)
            elif isinstance(answer, Forbidden):
                errors.append(_with_advice(answer))
                if is_ours:
                    listing.left_out.append(
                        f"{kind.name}s are left out, since you may not list them"
                    )
            elif is_ours or not isinstance(answer, Error):
                raise answer
            else:  # One broken operator must not hide the jobs of every other kind.
                errors.append(answer)
                listing.left_out.append(f"{kind.name}s are left out: {answer}")
        if absent.issuperset(KINDS) or not (listing.found or errors):
            raise self.not_installed(kinds[0])
        if not listing.found:
            raise errors[0]
        if not (name or any(listing.found.values())):
            listing.left_out.extend(await self._check_exists(namespace))
        return listing

    async def _check_exists(self, namespace: str) -> list[str]:
        """The server answers a list in a namespace that does not exist with no items.

        A user who may list jobs and may not read namespaces gets a note in place of the error.
        """
        try:
            if not namespace or await self.client.find(_NAMESPACE, namespace):
                return []
        except Forbidden:
            return [f"you may not read namespaces, so it is not known whether {namespace} exists"]
        others = await self.read_if_allowed(ListQuery(_NAMESPACE)) or ()
        names = [each["metadata"]["name"] for each in others]
        fix = _did_you_mean(namespace, names) or "Check -n and --context"
        raise not_found(f"the cluster has no namespace {namespace}. {fix}")

    def not_installed(self, kind: Kind) -> Error:
        fix = (
            "run `moorage install`" if kind in (*KINDS, QUEUE, REPORT) else "install their operator"
        )
        version = f" of {kind.api_version}" * (kind not in (*ALL_KINDS, QUEUE, REPORT))
        return Error(
            f"the cluster at {self.client.server} has no {kind.name}s{version}. "
            f"Check --context, or have its administrator {fix}"
        )

    async def find(self, reference: str) -> JobView:
        """`reference` is `NAME` or `KIND/NAME`, such as `task/train`."""
        prefix, _, name = reference.rpartition("/")
        known = not prefix or prefix.lower() in _PREFIXES
        if not known or not re.fullmatch(rf"{_WORD}(\.{_WORD})*", name):
            raise Error(
                f"{reference!r} is not a job's name. Write NAME or KIND/NAME in lower case, "
                f"where KIND is one of {', '.join(kind.name.lower() for kind in ALL_KINDS)}"
            )
        kinds = [_PREFIXES[prefix.lower()]] if prefix else ALL_KINDS
        named = await self.jobs(self.namespace, kinds, name)
        found = jobs_among(named.objects)
        if len(found) > 1:
            names = [f"{job.kind.name.lower()}/{name}" for job in found]
            raise Error(f"jobs of several kinds are named {name}. Write {' or '.join(names)}")
        if found:
            return found[0]
        if named.objects:
            raise Error(explain_not_queued(named.objects[0]))
        names = [job.name for job in jobs_among((await self.jobs(self.namespace, kinds)).objects)]
        what = kinds[0].name if prefix else "job"
        fix = _did_you_mean(name, names) or "Check -n, or see `moorage status`"
        missing = f"there is no {what} {name} in the namespace {self.namespace}. {fix}"
        raise not_found("\n".join([missing, *named.left_out]))

    async def reread(self, job: JobView) -> JobView | None:
        """Returns None if the job was deleted, even if another has taken its name."""
        return latest(job, {JobsOf(job.kind): await self.read(job_query(job))})

    @asynccontextmanager
    async def watch(self, queries: Sequence[ListQuery]) -> AsyncIterator["ChangeFeed"]:
        """Call `read` on each query first, because a watch retries a refusal silently."""
        manager = Manager(_AGENT, connection=self.connection)
        informers: dict[SnapshotKey, list[Informer]] = {}
        for query in dict.fromkeys(queries):
            where = [query.namespace] if query.namespace else []
            informers.setdefault(query.key, []).append(
                manager.watch(
                    query.kind, namespaces=where, labels=query.labels, fields=query.fields
                )
            )
        feed = ChangeFeed(informers)
        async with manager.running():
            yield feed


class ChangeFeed:
    def __init__(self, informers: Mapping[SnapshotKey, Sequence[Informer]]) -> None:
        self._informers = informers
        self._snapshot: ObjectsByKind = {}
        self._stale = set(informers)
        self._changed = asyncio.Event()
        self.on_deleted: Callable[[Json], None] = lambda _: None
        """It is called with an object's last state, which no snapshot may have had."""
        for key, of_key in informers.items():
            for informer in of_key:
                informer.subscribe(partial(self._mark_changed, key))

    def _mark_changed(self, key: SnapshotKey, event: Event) -> None:
        if event.new is None and event.old is not None:
            self.on_deleted(event.old)
        self._stale.add(key)
        self._changed.set()

    async def next(self, timeout: float | None = None) -> ObjectsByKind:
        """Returns at once the first time, and later after a change or `timeout` seconds."""
        if self._snapshot:
            await anyio.sleep(_PAUSE_S)
            with anyio.move_on_after(timeout):
                await self._changed.wait()
        self._changed.clear()
        while self._stale:
            key = self._stale.pop()
            self._snapshot[key] = [obj for each in self._informers[key] for obj in each.peek()]
        return self._snapshot


def not_found(message: str) -> NotFound:
    return NotFound(message, code=404, reason="NotFound")


def _with_advice(error: Forbidden) -> Forbidden:
    return Forbidden(f"{error}\n{_ASK_FOR_RIGHT}", code=error.code, reason=error.reason)


def _did_you_mean(name: str, names: Iterable[str]) -> str:
    near = difflib.get_close_matches(name, names, 1)
    return f"Did you mean {near[0]}?" if near else ""


def jobs_among(objects: Iterable[Json]) -> list[JobView]:
    """Leaves out an object that lacks the label, or that has it as a part of another job."""
    return [view_of(obj) for obj in objects if VIEWS[obj["kind"]].is_job(obj)]


def jobs_in(snapshot: ObjectsByKind) -> list[JobView]:
    return jobs_among(obj for kind in ALL_KINDS for obj in snapshot.get(JobsOf(kind), ()))


def jobs_query(kind: Kind, namespace: str, name: str = "", labels: str = "") -> ListQuery:
    if name:
        return ListQuery(JobsOf(kind), namespace, fields=f"metadata.name={name}")
    return ListQuery(JobsOf(kind), namespace, f"{VIEWS[kind.name].selector},{labels}".strip(","))


def job_query(job: JobView) -> ListQuery:
    return jobs_query(job.kind, job.namespace, job.name)


def pod_queries(job: JobView) -> list[ListQuery]:
    return [ListQuery(POD, job.namespace, selector) for selector in job.pod_selectors]


def report_query(namespace: str) -> ListQuery:
    return ListQuery(REPORT, namespace, fields=f"metadata.name={REPORT_NAME}")


def latest(job: JobView, snapshot: ObjectsByKind) -> JobView | None:
    """Returns None if the job was deleted, even if another has taken its name."""
    return next((each for each in jobs_in(snapshot) if each.uid == job.uid), None)


@asynccontextmanager
async def connect(
    kubeconfig: str | PathLike[str] | None, context: str | None, namespace: str | None
) -> AsyncIterator[ClusterAccess]:
    if namespace is not None and not re.fullmatch(_WORD, namespace):
        raise Error(f"the namespace cannot be {namespace!r}. Use lower-case letters, digits and -")
    connection = Connection(kubeconfig, context, prefer_service_account=False)
    async with Client(connection, name=_AGENT) as client:
        yield ClusterAccess(connection, client, namespace)


async def names(cluster: ClusterAccess) -> list[str]:
    """Returns the names of the jobs, for the shell's completion."""
    with anyio.move_on_after(_COMPLETION_TIMEOUT_S):
        listing = await cluster.with_stale_reads().jobs(cluster.namespace)
        return sorted({job.name for job in jobs_among(listing.objects)})
    return []
