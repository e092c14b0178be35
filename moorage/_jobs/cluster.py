"""Finds jobs, and reads or watches what a view needs."""

import asyncio
import difflib
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

import anyio

from controller import Client, Connection, Event, Informer, Json, Kind, Manager, logs
from controller.errors import Error, Forbidden, UnknownKind
from moorage._jobs.job import JobView
from moorage._jobs.kinds import KINDS, VIEWS, view_of
from moorage._jobs.reports import REPORT, REPORT_NAME

POD = Kind("v1", "Pod")

T = TypeVar("T")
ObjectsByKind: TypeAlias = dict[Kind, list[Json]]

_AGENT = "moorage"
_WORD = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_PREFIXES = {
    f"{kind.name.lower()}{plural}{group}": kind
    for kind in KINDS
    for plural in ("", "s")
    for group in ("", f".{kind.group}")
} | {view.short_name: view.kind for view in VIEWS.values()}
_PAUSE_S = 0.2  # The pause between two updates lets one update cover a burst of events.
_COMPLETION_TIMEOUT_S = 3
_ASK_FOR_RIGHT = "Name your namespace with -n, or ask your administrator for that right"


class ListQuery(NamedTuple):
    kind: Kind
    namespace: str = ""
    labels: Mapping[str, str] | None = None
    fields: str = ""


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
        kind, namespace, labels, fields = query
        return await self.client.list(
            kind, namespace=namespace, labels=labels, fields=fields, allow_stale=self.allow_stale
        )

    async def read_if_allowed(self, query: ListQuery) -> list[Json] | None:
        """Returns None if the user may not list these objects."""
        try:
            return await self.read(query)
        except Forbidden:
            return None

    async def reports(self, namespace: str) -> list[Json]:
        """Raises `Error` if they cannot be read."""
        try:
            return await self.read(report_query(namespace))
        except UnknownKind:
            raise self.not_installed(REPORT) from None
        except Forbidden as error:
            raise Error(f"{error}\n{_ASK_FOR_RIGHT}") from None

    async def reports_if_any(self, namespace: str) -> list[Json] | None:
        """Returns None if the user may not list them, or the cluster's CRDs are older."""
        try:
            return await self.read_if_allowed(report_query(namespace))
        except UnknownKind:
            return None

    async def jobs(
        self, namespace: str, kinds: Sequence[Kind] = KINDS, fields: str = ""
    ) -> tuple[ObjectsByKind, list[Kind]]:
        """Returns the jobs and the forbidden kinds. Raises unless at least one kind can be read."""
        reads = (self.read(ListQuery(kind, namespace, None, fields)) for kind in kinds)
        answers = await asyncio.gather(*reads, return_exceptions=True)
        found, refused = {}, {}
        for kind, answer in zip(kinds, answers, strict=True):
            if isinstance(answer, list):
                found[kind] = answer
            elif isinstance(answer, Forbidden):
                refused[kind] = answer
            elif not isinstance(answer, UnknownKind):
                raise answer
        if found:
            return found, list(refused)
        if refused:
            raise Error(f"{next(iter(refused.values()))}\n{_ASK_FOR_RIGHT}")
        raise self.not_installed(kinds[0])

    def not_installed(self, kind: Kind) -> Error:
        return Error(
            f"the cluster at {self.client.server} has no {kind.name}s. "
            "Check --context, or have its administrator run `moorage install`"
        )

    async def find(self, reference: str) -> JobView:
        """`reference` is `NAME` or `KIND/NAME`, such as `task/train`."""
        prefix, _, name = reference.rpartition("/")
        known = not prefix or prefix.lower() in _PREFIXES
        if not known or not re.fullmatch(rf"{_WORD}(\.{_WORD})*", name):
            forms = " or ".join(f"{kind.name.lower()}/NAME" for kind in KINDS)
            raise Error(
                f"{reference!r} is not a job's name. Write NAME, {forms}, "
                "with the name in lower case"
            )
        kinds = [_PREFIXES[prefix.lower()]] if prefix else KINDS
        found = jobs_in((await self.jobs(self.namespace, kinds, f"metadata.name={name}"))[0])
        if len(found) > 1:
            names = [f"{job.kind.name.lower()}/{name}" for job in found]
            raise Error(f"jobs of several kinds are named {name}. Write {' or '.join(names)}")
        if found:
            return found[0]
        names = [job.name for job in jobs_in((await self.jobs(self.namespace, kinds))[0])]
        near = difflib.get_close_matches(name, names, 1)
        raise Error(
            f"there is no {' or '.join(kind.name for kind in kinds)} {name} in the namespace "
            f"{self.namespace}. "
            + (f"Did you mean {near[0]}?" if near else "Check -n, or see `moorage status`")
        )

    @asynccontextmanager
    async def watch(self, queries: Sequence[ListQuery]) -> AsyncIterator["ChangeFeed"]:
        """Call `read` on each query first, because a watch retries a refusal silently.

        Queries for one kind may differ only in their namespace.
        """
        manager, informers = Manager(_AGENT, connection=self.connection), {}
        for kind, _, labels, fields in {each.kind: each for each in queries}.values():
            where = sorted({each.namespace for each in queries if each.kind == kind} - {""})
            informers[kind] = manager.watch(kind, namespaces=where, labels=labels, fields=fields)
        feed = ChangeFeed(informers)
        async with manager.running():
            yield feed


class ChangeFeed:
    def __init__(self, informers: Mapping[Kind, Informer]) -> None:
        self._informers = informers
        self._snapshot: ObjectsByKind = {}
        self._stale = set(informers)
        self._changed = asyncio.Event()
        for kind, informer in informers.items():
            informer.subscribe(partial(self._mark_changed, kind))

    def _mark_changed(self, kind: Kind, _: Event) -> None:
        self._stale.add(kind)
        self._changed.set()

    async def next(self, timeout: float | None = None) -> ObjectsByKind:
        """Returns at once the first time, and later after a change or `timeout` seconds."""
        if self._snapshot:
            await anyio.sleep(_PAUSE_S)
            with anyio.move_on_after(timeout):
                await self._changed.wait()
        self._changed.clear()
        while self._stale:
            kind = self._stale.pop()
            self._snapshot[kind] = self._informers[kind].peek()
        return self._snapshot


def jobs_in(snapshot: ObjectsByKind) -> list[JobView]:
    return [view_of(obj) for kind in KINDS for obj in snapshot.get(kind, ())]


def job_query(job: JobView) -> ListQuery:
    return ListQuery(job.kind, job.namespace, fields=f"metadata.name={job.name}")


def pod_query(job: JobView) -> ListQuery:
    return ListQuery(POD, job.namespace, job.pod_labels)


def report_query(namespace: str) -> ListQuery:
    return ListQuery(REPORT, namespace, fields=f"metadata.name={REPORT_NAME}")


def latest(job: JobView, snapshot: ObjectsByKind) -> JobView | None:
    """Returns None if the job was deleted, even if another has taken its name."""
    return next((each for each in jobs_in(snapshot) if each.uid == job.uid), None)


def run(
    kubeconfig: Path | None,
    context: str | None,
    namespace: str | None,
    command: Callable[[ClusterAccess], Awaitable[T]],
) -> T:
    if namespace is not None and not re.fullmatch(_WORD, namespace):
        raise Error(f"--namespace cannot be {namespace!r}. Use lower-case letters, digits and -")
    logs.configure("warn", "console")  # By default, structlog would write to standard output.

    async def connected() -> T:
        connection = Connection(kubeconfig, context, prefer_service_account=False)
        async with Client(connection, name=_AGENT) as client:
            return await command(ClusterAccess(connection, client, namespace))

    return anyio.run(connected)


async def names(cluster: ClusterAccess) -> list[str]:
    """Returns the names of the jobs, for the shell's completion."""
    with anyio.move_on_after(_COMPLETION_TIMEOUT_S):
        snapshot, _ = await cluster.with_stale_reads().jobs(cluster.namespace)
        return sorted({job.name for job in jobs_in(snapshot)})
    return []
