"""The part of an informer that one reflector feeds: one namespace, or all of them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from typing import Any, Protocol

import anyio
import anyio.lowlevel

from controller._api.discovery import Endpoint
from controller._api.server import ListPage
from controller._cache.catch_up import CatchUp
from controller._cache.event import Event
from controller._cache.store import CacheEntry, IndexedStore
from controller._objects.kinds import Json, Key
from controller.errors import Error

Handler = Callable[[Event], None]
# This many events take a few milliseconds. Then the informer yields, so that probes can run.
EVENTS_PER_SLICE = 25
_FREED_PER_SLICE = 1000


class PartitionOwner(Protocol):
    """What a partition needs of its informer."""

    handlers: tuple[Handler, ...]

    def prepare(self, obj: Json) -> tuple[CacheEntry, Json]: ...
    def deliver(self, event: Event, handlers: Sequence[Handler]) -> None: ...
    def watch_advanced(self, key: Key | None) -> None: ...
    def health_changed(self, partition: "Partition") -> None: ...


class Partition:
    def __init__(self, owner: PartitionOwner, namespace: str) -> None:
        self._owner = owner
        self.namespace = namespace
        """It is empty for all namespaces."""
        self.store = IndexedStore()
        self.version = ""
        self.catch_up = CatchUp()
        self.endpoint: Endpoint | None = None
        """It is None until the first list is stored."""
        self.synced = False
        """It is true once the first list has also been delivered to the handlers."""
        self.problem: Error | None = None
        self.removed = asyncio.Event()
        """It is set once the informer no longer reads from this partition."""
        self.emptied = asyncio.Event()
        """It is set once the handlers have also been told that its objects have left."""
        self._delivering_list = asyncio.Lock()

    async def fill_until_removed(self, fill: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run the reflector. After the removal, give the handlers a delete for each object."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(fill)
            await self.removed.wait()
            # If a list were cut off, the handlers would know other objects than the store holds.
            await self._delivering_list.acquire()
            tasks.cancel_scope.cancel()
        await self._deliver_all(self._evictions())
        self.emptied.set()

    def _evictions(self) -> Iterator[Event]:
        for key, data in self._current():
            self.store.pop(key)
            yield Event(key, data, None, final_state_unknown=True, unwatched=True)

    async def replace(self, endpoint: Endpoint, pages: AsyncIterator[ListPage | None]) -> None:
        """Build the new contents aside and swap them in, so that a failed list changes nothing."""
        fresh, version = IndexedStore(), ""
        async for page in pages:
            if page is None:
                fresh = IndexedStore()
                continue
            if not (version := page.version):
                raise ValueError("it has no resourceVersion")
            for count, item in enumerate(page.items, 1):
                key, entry = Key.of(item), self._owner.prepare(item)[0]
                known = self.store.entries.get(key)
                # An unchanged object keeps its old entry, so that memory holds only one copy.
                fresh.put(key, known if known and known == entry else entry)
                if count % EVENTS_PER_SLICE == 0:
                    await anyio.lowlevel.checkpoint()
        async with self._delivering_list:
            stale, self.store, self.version, self.endpoint = self.store, fresh, version, endpoint
            self.report(None)
            self._owner.watch_advanced(None)
            await self._deliver_all(_differences(stale, fresh, first=not self.synced))
        self.synced = True
        self._owner.health_changed(self)
        while stale.drop_some(_FREED_PER_SLICE):
            await anyio.lowlevel.checkpoint()

    def apply(self, change: str, obj: Json) -> None:
        version = obj["metadata"]["resourceVersion"]
        if change == "BOOKMARK":
            self.version = version
            self._owner.watch_advanced(None)
            return
        key = Key.of(obj)
        entry, obj = self._owner.prepare(obj)
        if change == "DELETED":
            events = [Event(key, obj, None)] if self.store.pop(key) else []
        else:
            events = _changes(key, self.store.put(key, entry), entry, obj)
        self.version = version
        self._owner.watch_advanced(key)
        for event in events:
            self._owner.deliver(event, self._owner.handlers)

    def report(self, problem: Error | None) -> None:
        self.problem = problem
        self._owner.health_changed(self)

    async def resync(self) -> None:
        await self._deliver_all(
            Event(key, data, data, replayed=True) for key, data in self._current()
        )

    async def replay(self, handler: Handler) -> None:
        creates = (Event(key, None, data, replayed=True) for key, data in self._current())
        await self._deliver_all(creates, handler)

    def _current(self) -> Iterator[tuple[Key, bytes]]:
        # Each entry is read just before its event, because the watch may change it during the
        # replay.
        for key in list(self.store.entries):
            if entry := self.store.entries.get(key):
                yield key, entry.data

    async def _deliver_all(
        self, events: Iterator[Event | None], only: Handler | None = None
    ) -> None:
        # A handler that is added meanwhile starts from the new store, so it must not get these
        # events.
        if handlers := (only,) if only else self._owner.handlers:
            for count, event in enumerate(events, 1):
                if event:
                    self._owner.deliver(event, handlers)
                if count % EVENTS_PER_SLICE == 0:
                    await anyio.lowlevel.checkpoint()


def _changes(key: Key, old: CacheEntry | None, new: CacheEntry, obj: Json | bytes) -> list[Event]:
    if old is None:
        return [Event(key, None, obj)]
    # The object was replaced. A generation predicate would drop this if it were one update.
    if old.uid != new.uid:
        return [Event(key, old.data, None, final_state_unknown=True), Event(key, None, obj)]
    return [Event(key, old.data, obj, replayed=old.version == new.version)]


def _differences(
    stale: IndexedStore, fresh: IndexedStore, *, first: bool
) -> Iterator[Event | None]:
    """The events between two stores. It yields None for each kept key, so the caller can pause."""
    for key, entry in stale.entries.items():
        is_gone = key not in fresh.entries
        yield Event(key, entry.data, None, final_state_unknown=True) if is_gone else None
    for key, entry in fresh.entries.items():
        if first:
            yield Event(key, None, entry.data, replayed=True)
        else:
            yield from _changes(key, stale.entries.get(key), entry, entry.data)
