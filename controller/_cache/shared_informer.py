"""The informer's implementation: it stores what its reflectors find, and tells the handlers."""

import asyncio
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import anyio
import orjson
from structlog.typing import FilteringBoundLogger

from controller._api.discovery import Endpoint
from controller._api.server import Api
from controller._cache.barrier import WriteBarrier
from controller._cache.event import Event
from controller._cache.informer import Informer
from controller._cache.namespaces import NamespaceNotSelected, Namespaces, SelectedNamespaces
from controller._cache.partition import Handler, Partition
from controller._cache.partition_set import PartitionSet
from controller._cache.reflector import Reflector
from controller._cache.scope import CacheScope
from controller._cache.store import ApplierId, CacheEntry, IndexTerm
from controller._objects.kinds import Json, Key, Kind
from controller._objects.managed_fields import status_appliers
from controller._objects.wire import PARTIAL, is_incomplete, pack
from controller.errors import Error, Forbidden, NotWatched, UnknownKind
from controller.logs import _logger, _traceback

_RESYNC_S = 10 * 3600  # This is controller-runtime's period. Each wait adds 10% jitter.
# A transform cannot remove these. Adding a finalizer writes the whole list, so it must be complete.
_ALWAYS_KEPT = ("name", "namespace", "uid", "resourceVersion", "finalizers", "deletionTimestamp")


@dataclass
class CacheHooks:
    """Callbacks that all informers of a cache share. The owner may replace them at any time."""

    on_health_change: Callable[[], None] = lambda: None
    on_object: Callable[[], None] = lambda: None
    """It is called each time an object is stored or delivered, so it must be very quick."""


class SharedInformer(Informer):
    def __init__(self, kind: Kind, scope: CacheScope, hooks: CacheHooks, *, optional: bool) -> None:
        self.kind = kind
        self.optional = optional
        self.scope = scope
        self._hooks = hooks
        self.indexes: dict[str, Callable[[Json], Iterable[str]]] = {}
        self.handlers: tuple[Handler, ...] = ()
        self.namespace_listeners: list[Callable[[str], None]] = []
        """They are called with a namespace when `is_loading` may have changed for it."""
        self._partitions = PartitionSet(self)
        self.default_to(())
        self.barrier = WriteBarrier(self.observe)
        self.settled = asyncio.Event()
        """It is set once the first list is delivered, or has failed for an optional kind."""
        self._absent = False

    @property
    def _log(self) -> FilteringBoundLogger:
        """It is made late, because `main` configures logging after the informers are declared."""
        return _logger(kind=str(self.kind))

    def add_index(self, name: str, values: Callable[[Json], Iterable[str]]) -> None:
        if self.indexes.get(name) == values:
            return
        if name in self.indexes:
            raise ValueError(f"{self.kind} already has another index named {name!r}")
        if self._partitions.has_started:
            raise RuntimeError(f"add the index {name!r} on {self.kind} before the manager starts")
        self.indexes[name] = values

    def subscribe(self, handler: Callable[[Event], None]) -> None:
        self.handlers += (handler,)
        for partition in self._partitions:
            for key, entry in partition.store.entries.items():
                self.deliver(Event(key, None, entry.data, replayed=True), [handler])

    def peek(self, *, namespace: str | None = None, index: IndexTerm | None = None) -> list[Json]:
        return [orjson.loads(data) for data in self.select(namespace, index).values()]

    @property
    def problem(self) -> Error | None:
        return self._partitions.problem

    @property
    def outage(self) -> Error | None:
        """The `problem`, unless it is only that some of the selected namespaces are refused."""
        return self._partitions.outage

    # Running

    def default_to(self, namespaces: Namespaces) -> None:
        """Set the manager's namespaces, which apply unless the scope names its own."""
        own = self.scope.namespaces
        self._partitions.namespaces = namespaces if own is None else own

    async def run(self, api: Api, idle_timeout: float) -> None:
        def reflector(sink: Partition) -> Reflector:
            return Reflector(api, self.kind, sink.namespace, self.scope, sink, idle_timeout)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._resync)
            await self._partitions.run(reflector)

    def catch_up(self) -> list[asyncio.Event]:
        """Each event is set once one watch has. What is not served or not allowed has no watch."""
        return [
            partition.catch_up.request()
            for partition in self._partitions
            if not isinstance(partition.problem, UnknownKind | Forbidden)
        ]

    async def _resync(self) -> None:
        while True:
            await anyio.sleep(_RESYNC_S * random.uniform(0.9, 1.1))
            for partition in self._partitions:
                await partition.resync()

    def prepare(self, obj: Json) -> tuple[CacheEntry, Json]:
        self._hooks.on_object()
        metadata = obj["metadata"]
        uid, version = metadata.get("uid", ""), metadata.get("resourceVersion", "")
        appliers = status_appliers(obj)
        if not self.scope.keep_managed_fields:
            metadata.pop("managedFields", None)
        if self.scope.transform:
            obj = self._transform(self.scope.transform, obj)
        if self.scope.is_partial:
            obj["metadata"][PARTIAL] = True
        terms: set[IndexTerm] = set()
        for name, values in self.indexes.items():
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
        # The copy frees orjson's buffer, which can be twice as long as the data.
        return CacheEntry(bytes(memoryview(data)), uid, version, tuple(terms), appliers), obj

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

    def deliver(self, event: Event, handlers: Sequence[Handler]) -> None:
        self._hooks.on_object()
        for handler in handlers:
            try:
                handler(event)
            except Exception as error:
                self._log.error(
                    "handler failed", exception=_traceback(error), object=str(event.key)
                )

    async def replay(self, handler: Handler) -> None:
        for partition in self._partitions:
            await partition.replay(handler)

    def watch_advanced(self, key: Key | None) -> None:
        self.barrier.advance(key)

    def health_changed(self, partition: Partition) -> None:
        self._partitions.note_health(partition)
        if partition.removed.is_set() and not self.covers(partition.namespace):
            self.barrier.forget(partition.namespace)
        if self._partitions.have_settled(optional=self.optional):
            self.settled.set()
        for listener in self.namespace_listeners:
            listener(partition.namespace)
        absent = isinstance(self.problem, UnknownKind)
        if absent and not self._absent:
            log = self._log.debug if self.awaits_optional_crd else self._log.warning
            log("waiting for a kind", error=str(self.problem))
        self._absent = absent
        self._hooks.on_health_change()

    @property
    def awaits_optional_crd(self) -> bool:
        """Whether the kind is optional and its CRD has never existed, which is not a fault."""
        unseen = not self._partitions.was_served
        return self.optional and unseen and isinstance(self.problem, UnknownKind)

    # Reading, for the client

    @property
    def endpoint(self) -> Endpoint | None:
        """The kind's endpoint, or None before the first list and while the CRD is gone."""
        return self._partitions.endpoint

    async def namespaces_known(self) -> None:
        """Wait until `covers` can be trusted. Only a read before the cache has filled waits."""
        if selected := self._partitions.selected:
            await selected.known.wait()

    @property
    def namespaces(self) -> Sequence[str]:
        """Where to list a namespaced kind now. The empty name means all namespaces."""
        namespaces = self._partitions.namespaces
        if isinstance(namespaces, SelectedNamespaces):
            return sorted(namespaces.names)
        return namespaces or [""]

    def covers(self, namespace: str) -> bool:
        namespaces = self._partitions.namespaces
        if isinstance(namespaces, SelectedNamespaces):
            return not namespace or namespace in namespaces.names
        return not namespace or not namespaces or namespace in namespaces

    def require_namespace(self, namespace: str) -> None:
        if self.covers(namespace):
            return
        if selected := self._partitions.selected:
            raise NamespaceNotSelected(self.kind, namespace, selected.selector)
        raise NotWatched(
            f"{self.kind} is cached only in {', '.join(self.namespaces)}, not in {namespace}: "
            "watch that namespace too, or read with live=True"
        )

    def has_listed(self, namespace: str) -> bool:
        """Whether an object that the store lacks in this namespace can be taken to be absent."""
        partition = self._partitions.of(namespace)
        return bool(partition and partition.endpoint and self.endpoint)

    def unlisted(self, namespace: str | None) -> Sequence[str]:
        """The namespaces that a list of this one, or of all, must ask the server for."""
        if namespace:
            return () if self.has_listed(namespace) else [namespace]
        return self._partitions.unlisted()

    def is_loading(self, namespace: str) -> bool:
        """Whether this selected namespace has yet to deliver a first list that is required."""
        partition = self._partitions.of(namespace)
        if not (partition and partition.namespace and self._partitions.selected):
            return False
        return not partition.synced and not (self.optional and partition.problem)

    def observe(self, key: Key) -> tuple[str, CacheEntry | None]:
        """The resource version that the key's watch has reached, and the key's stored entry."""
        partition = self._partitions.of(key.namespace)
        return (partition.version, partition.store.entries.get(key)) if partition else ("", None)

    async def entry_after_own_writes(self, key: Key) -> CacheEntry | None:
        await self.barrier.overdue([key])
        return self.observe(key)[1]

    def note_apply(self, key: Key, applier: ApplierId, intent: bytes, version: str) -> None:
        if not self.scope.is_partial and (partition := self._partitions.of(key.namespace)):
            partition.store.note_apply(key, applier, intent, version)

    async def entry_if_unchanged_since_apply(
        self, key: Key, applier: ApplierId, intent: bytes
    ) -> CacheEntry | None:
        """The stored object, if `intent` was our last apply and it has not changed since."""
        partition = self._partitions.of(key.namespace)
        last = partition.store.applied.get(key, {}).get(applier) if partition else None
        if not (partition and last) or last[0] != intent or partition.problem:
            return None
        if await self.barrier.overdue([key]):
            return None
        entry = self.observe(key)[1]
        return entry if entry and entry.version == last[1] else None

    def require_index(self, term: IndexTerm | None) -> None:
        if term and term[0] not in self.indexes:
            raise NotWatched(
                f"{self.kind} has no index {term[0]!r}: add it with manager.watch(...).add_index"
            )

    def select(self, namespace: str | None, term: IndexTerm | None) -> dict[Key, bytes]:
        self.require_index(term)
        self.require_namespace(namespace or "")
        partitions = [self._partitions.of(namespace)] if namespace else self._partitions
        return {
            key: partition.store.entries[key].data
            for partition in filter(None, partitions)
            for key in partition.store.keys(namespace, term)
        }
