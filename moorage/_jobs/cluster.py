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
from moorage._jobs.job import APPWRAPPER, KINDS, TASK, Job

POD = Kind("v1", "Pod")

T = TypeVar("T")
Snapshot: TypeAlias = dict[Kind, list[Json]]

_AGENT = "moorage"
_WORD = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_PREFIXES = {
    f"{kind.name.lower()}{plural}{group}": kind
    for kind in KINDS
    for plural in ("", "s")
    for group in ("", f".{kind.group}")
} | {"moorage": TASK, "aw": APPWRAPPER}
_PAUSE_S = 0.2  # between two looks, so that a burst of events costs one
_COMPLETION_TIMEOUT_S = 3


class Source(NamedTuple):
    kind: Kind
    namespace: str = ""
    labels: Mapping[str, str] | None = None
    fields: str = ""


@dataclass(frozen=True)
class Cluster:
    connection: Connection
    client: Client
    asked_namespace: str | None
    allow_stale: bool = False

    def at_a_glance(self) -> "Cluster":
        """For what is only shown to a person: long lists come sooner, and may lag a moment."""
        return replace(self, allow_stale=True)

    @property
    def namespace(self) -> str:
        return self.asked_namespace or self.client.namespace

    async def read(self, source: Source) -> list[Json]:
        kind, namespace, labels, fields = source
        return await self.client.list(
            kind, namespace=namespace, labels=labels, fields=fields, allow_stale=self.allow_stale
        )

    async def peek(self, source: Source) -> list[Json] | None:
        """None if the user may not read it."""
        try:
            return await self.read(source)
        except Forbidden:
            return None

    async def jobs(
        self, namespace: str, kinds: Sequence[Kind] = KINDS, fields: str = ""
    ) -> tuple[Snapshot, list[Kind]]:
        """And the kinds that are forbidden. Raises unless at least one can be read."""
        reads = (self.read(Source(kind, namespace, None, fields)) for kind in kinds)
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
            fix = "Name your namespace with -n, or ask your administrator for that right"
            raise Error(f"{next(iter(refused.values()))}\n{fix}")
        raise self.not_installed(kinds[0])

    def not_installed(self, kind: Kind) -> Error:
        return Error(
            f"the cluster at {self.client.server} has no {kind.name}s. "
            "Check --context, or have its administrator run `moorage install`"
        )

    async def find(self, reference: str) -> Job:
        """`NAME`, or `task/NAME` or `appwrapper/NAME`."""
        prefix, _, name = reference.rpartition("/")
        known = not prefix or prefix.lower() in _PREFIXES
        if not known or not re.fullmatch(rf"{_WORD}(\.{_WORD})*", name):
            raise Error(
                f"{reference!r} is not a job's name. Write NAME, task/NAME or appwrapper/NAME, "
                "with the name in lower case"
            )
        kinds = [_PREFIXES[prefix.lower()]] if prefix else KINDS
        found = jobs_in((await self.jobs(self.namespace, kinds, f"metadata.name={name}"))[0])
        if len(found) > 1:
            raise Error(
                f"both a Task and an AppWrapper are named {name}. "
                f"Write task/{name} or appwrapper/{name}"
            )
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
    async def watch(self, sources: Sequence[Source]) -> AsyncIterator["Feed"]:
        """Read each first, since a refusal here is retried and not reported.

        Sources of one kind may differ only in their namespace.
        """
        manager, informers = Manager(_AGENT, connection=self.connection), {}
        for kind, _, labels, fields in {each.kind: each for each in sources}.values():
            where = sorted({each.namespace for each in sources if each.kind == kind} - {""})
            informers[kind] = manager.watch(kind, namespaces=where, labels=labels, fields=fields)
        feed = Feed(informers)
        async with manager.running():
            yield feed


class Feed:
    def __init__(self, informers: Mapping[Kind, Informer]) -> None:
        self._informers = informers
        self._snapshot: Snapshot = {}
        self._stale = set(informers)
        self._changed = asyncio.Event()
        for kind, informer in informers.items():
            informer.subscribe(partial(self._touch, kind))

    def _touch(self, kind: Kind, _: Event) -> None:
        self._stale.add(kind)
        self._changed.set()

    async def next(self, timeout: float | None = None) -> Snapshot:
        """At once the first time, and then after a change or after `timeout` seconds."""
        if self._snapshot:
            await anyio.sleep(_PAUSE_S)
            with anyio.move_on_after(timeout):
                await self._changed.wait()
        self._changed.clear()
        while self._stale:
            kind = self._stale.pop()
            self._snapshot[kind] = self._informers[kind].peek()
        return self._snapshot


def jobs_in(snapshot: Snapshot) -> list[Job]:
    return [Job(obj) for kind in KINDS for obj in snapshot.get(kind, ())]


def own_source(job: Job) -> Source:
    return Source(job.kind, job.namespace, fields=f"metadata.name={job.name}")


def pod_source(job: Job) -> Source:
    return Source(POD, job.namespace, job.pod_labels)


def latest(job: Job, snapshot: Snapshot) -> Job | None:
    """None if it was deleted, even if another has taken its name."""
    return next((each for each in jobs_in(snapshot) if each.uid == job.uid), None)


def run(
    kubeconfig: Path | None,
    context: str | None,
    namespace: str | None,
    verb: Callable[[Cluster], Awaitable[T]],
) -> T:
    if namespace is not None and not re.fullmatch(_WORD, namespace):
        raise Error(f"--namespace cannot be {namespace!r}. Use lower-case letters, digits and -")
    logs.configure("warn", "console")  # left alone, structlog writes to standard output

    async def connected() -> T:
        connection = Connection(kubeconfig, context, prefer_service_account=False)
        async with Client(connection, name=_AGENT) as client:
            return await verb(Cluster(connection, client, namespace))

    return anyio.run(connected)


async def names(cluster: Cluster) -> list[str]:
    """For the shell's completion."""
    with anyio.move_on_after(_COMPLETION_TIMEOUT_S):
        snapshot, _ = await cluster.at_a_glance().jobs(cluster.namespace)
        return sorted({job.name for job in jobs_in(snapshot)})
    return []
