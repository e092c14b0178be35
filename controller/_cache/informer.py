"""The cached objects of one kind and scope, shared by everything in a manager."""

import asyncio
import random
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import anyio
import orjson
import structlog

from controller._api import Api
from controller._cache.barrier import Barrier
from controller._cache.event import Event
from controller._cache.partition import Handler, Partition
from controller._cache.reflector import Reflector
from controller._cache.scope import Scope
from controller._cache.store import Applier, Entry, Term
from controller._collector import count_change
from controller._discovery import Endpoint
from controller._kinds import Json, Key, Kind
from controller._managed_fields import status_appliers
from controller._models import AnyKind, kind_of
from controller._wire import PARTIAL, is_incomplete, pack
from controller.errors import Error, NotWatched, UnknownKind
from controller.logs import _traceback

_RESYNC_S = 10 * 3600  # controller-runtime's, spread by a tenth either way
# No transform removes these. A finalizer is added by writing the whole list.
_ALWAYS_KEPT = ("name", "namespace", "uid", "resourceVersion", "finalizers", "deletionTimestamp")


class Informer:
    """The cached objects of one kind and scope. Get one from `Manager.watch`.

    Pass it in place of a kind to a read, a `Controller`, `Owns` or `Watch`. It gives dicts.
    """

    def __init__(self, kind: Kind, scope: Scope, *, optional: bool) -> None:
        self.kind = kind
        self._optional = optional
        self._scope = scope
        self._manager_namespaces: Sequence[str] = ()
        self._indexes: dict[str, Callable[[Json], Iterable[str]]] = {}
        self._handlers: tuple[Handler, ...] = ()
        self._partitions: dict[str, Partition] = {}
        self._barrier = Barrier(self._observe)
        self._settled = asyncio.Event()
        self._absent = False
        self._on_health: Callable[[], None] = lambda: None
        self._log = structlog.get_logger(kind=str(kind))

    def add_index(self, name: str, values: Callable[[Json], Iterable[str]]) -> None:
        """Let `client.list(kind, index=(name, value))` find objects without a scan."""
        if self._indexes.get(name) == values:
            return
        if name in self._indexes:
            raise ValueError(f"{self.kind} already has another index named {name!r}")
        if self._partitions:
            raise RuntimeError(f"add the index {name!r} on {self.kind} before the manager starts")
        self._indexes[name] = values

    def subscribe(self, handler: Callable[[Event], None]) -> None:
        """Call `handler` after each change, starting with a create for what is already stored.

        It runs on the event loop, so it must be quick. An exception is logged and harms no one.
        """
        self._handlers += (handler,)
        for partition in self._partitions.values():
            for key, entry in partition.store.entries.items():
                self._deliver(Event(key, None, entry.data, replayed=True), [handler])

    def peek(self, *, namespace: str | None = None, index: Term | None = None) -> list[Json]:
        """Copies of what is stored right now, for handlers and map functions, which cannot wait.

        Unlike the client's reads, this may not show our latest writes. An object that is nested
        too deeply to be read appears here, as in events, with only its upper levels.
        """
        return [orjson.loads(data) for data in self._select(namespace, index).values()]

    @property
    def problem(self) -> Error | None:
        """Why the contents may be out of date, or None while the watch is healthy."""
        return next((p.problem for p in self._partitions.values() if p.problem), None)

    # Running

    @property
    def _namespaces(self) -> Sequence[str]:
        """Where a namespaced kind is cached. Empty means everywhere."""
        own = self._scope.namespaces
        return self._manager_namespaces if own is None else own

    async def _run(self, api: Api, idle_timeout: float) -> None:
        namespaces = self._namespaces
        if namespaces and not await self._is_namespaced(api):
            namespaces = ()
        self._partitions = {namespace: Partition(self) for namespace in namespaces or [""]}
        async with anyio.create_task_group() as tasks:
            for namespace, partition in self._partitions.items():
                reflector = Reflector(
                    api, self.kind, namespace, self._scope, partition, idle_timeout
                )
                tasks.start_soon(reflector.run)
            while True:
                await anyio.sleep(_RESYNC_S * random.uniform(0.9, 1.1))
                for partition in self._partitions.values():
                    await partition.resync()

    async def _is_namespaced(self, api: Api) -> bool:
        """Only the server knows. Until it has said, a stand-in partition reports the problem."""
        self._partitions = {"": (waiting := Partition(self))}
        reflector = Reflector(api, self.kind, "", self._scope, waiting, 0)
        return (await reflector.discover()).namespaced

    def _prepare(self, obj: Json) -> tuple[Entry, Json]:
        count_change()
        metadata = obj["metadata"]
        uid, version = metadata.get("uid", ""), metadata.get("resourceVersion", "")
        appliers = status_appliers(obj)
        if not self._scope.keep_managed_fields:
            metadata.pop("managedFields", None)
        if self._scope.transform:
            obj = self._transform(self._scope.transform, obj)
        if self._scope.is_partial:
            obj["metadata"][PARTIAL] = True
        terms: set[Term] = set()
        for name, values in self._indexes.items():
            try:
                found = values(obj)
                terms.update((name, v) for v in ([found] if isinstance(found, str) else found))
            except Exception as error:
                self._log.error(
                    "index failed", exception=_traceback(error), index=name, object=str(Key.of(obj))
                )
        data = pack(obj)
        if is_incomplete(data):
            self._log.warning("object cannot be stored whole", object=str(Key.of(obj)))
        # orjson's result keeps a buffer of up to twice its length; the copy does not.
        return Entry(bytes(memoryview(data)), uid, version, tuple(terms), appliers), obj

    def _transform(self, transform: Callable[[Json], Json], obj: Json) -> Json:
        identity = {name: obj["metadata"][name] for name in _ALWAYS_KEPT if name in obj["metadata"]}
        kind = {"apiVersion": obj["apiVersion"], "kind": obj["kind"]}
        try:
            obj = transform(obj) | kind
        except Exception as error:
            self._log.error(
                "transform failed",
                exception=_traceback(error),
                object=str(Key.of({"metadata": identity})),
            )
        return obj | {"metadata": (obj.get("metadata") or {}) | identity}

    def _deliver(self, event: Event, handlers: Sequence[Handler]) -> None:
        count_change()
        for handler in handlers:
            try:
                handler(event)
            except Exception as error:
                self._log.error(
                    "handler failed", exception=_traceback(error), object=str(event.key)
                )

    async def _replay(self, handler: Handler) -> None:
        for partition in self._partitions.values():
            await partition.replay(handler)

    def _moved(self, key: Key | None) -> None:
        self._barrier.advance(key)

    def _health_changed(self) -> None:
        if all(p.synced or (self._optional and p.problem) for p in self._partitions.values()):
            self._settled.set()
        absent = isinstance(self.problem, UnknownKind)
        if absent and not self._absent:
            log = self._log.debug if self._dormant else self._log.warning
            log("waiting for a kind", error=str(self.problem))
        self._absent = absent
        self._on_health()

    @property
    def _dormant(self) -> bool:
        """It is optional and its CRD has never been there, so nothing is wrong."""
        unseen = not any(partition.synced for partition in self._partitions.values())
        return self._optional and unseen and isinstance(self.problem, UnknownKind)

    # Reading, for the client

    @property
    def _endpoint(self) -> Endpoint | None:
        """None while the store cannot answer: before the first list, or while the CRD is gone."""
        endpoint = None
        for partition in self._partitions.values():
            endpoint = partition.endpoint
            if endpoint is None or isinstance(partition.problem, UnknownKind):
                return None
        return endpoint

    def _covers(self, namespace: str) -> bool:
        return not namespace or not self._namespaces or namespace in self._namespaces

    def _require(self, namespace: str) -> None:
        if not self._covers(namespace):
            raise NotWatched(
                f"{self.kind} is cached only in {', '.join(self._namespaces)}, not in {namespace}: "
                "watch that namespace too, or read with live=True"
            )

    def _partition(self, namespace: str) -> Partition | None:
        return self._partitions.get("") or self._partitions.get(namespace)

    def _observe(self, key: Key) -> tuple[str, Entry | None]:
        partition = self._partition(key.namespace)
        return (partition.version, partition.store.entries.get(key)) if partition else ("", None)

    async def _after_our_writes(self, key: Key) -> Entry | None:
        await self._barrier.overdue([key])
        return self._observe(key)[1]

    def _note_apply(self, key: Key, applier: Applier, intent: bytes, version: str) -> None:
        if not self._scope.is_partial and (partition := self._partition(key.namespace)):
            partition.store.note_apply(key, applier, intent, version)

    async def _as_applied(self, key: Key, applier: Applier, intent: bytes) -> Entry | None:
        """The object, if this was our last apply to it and nothing has changed it since."""
        partition = self._partition(key.namespace)
        last = partition.store.applied.get(key, {}).get(applier) if partition else None
        if not last or last[0] != intent or self.problem or await self._barrier.overdue([key]):
            return None
        entry = self._observe(key)[1]
        return entry if entry and entry.version == last[1] else None

    def _select(self, namespace: str | None, term: Term | None) -> dict[Key, bytes]:
        if term and term[0] not in self._indexes:
            raise NotWatched(
                f"{self.kind} has no index {term[0]!r}: add it with manager.watch(...).add_index"
            )
        self._require(namespace or "")
        partitions = [self._partition(namespace)] if namespace else self._partitions.values()
        return {
            key: partition.store.entries[key].data
            for partition in filter(None, partitions)
            for key in partition.store.keys(namespace, term)
        }


Source: TypeAlias = AnyKind | Informer


def form_of(source: Source) -> AnyKind:
    """The model that a source's objects are decoded to, or its `Kind` if they are dicts."""
    return source.kind if isinstance(source, Informer) else source


def kind_of_source(source: Source) -> Kind:
    return kind_of(form_of(source))
