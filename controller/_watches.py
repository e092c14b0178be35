"""From events to keys: the wiring between informers and a controller's queue."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, overload

import structlog

from controller._cache import Event, Informer
from controller._codec import R, decode
from controller._kinds import Json, Key, Kind
from controller._models import AnyKind
from controller._queue import LOW_PRIORITY, WorkQueue
from controller.errors import DecodeError

Predicate = Callable[[Event], bool]
Keys = Iterable[Key] | Awaitable[Iterable[Key]]


class Watch:
    """Reconcile the keys that `map` returns whenever an object of `kind` changes.

    On an update `map` sees both the old and the new object. It may be `async`, to read through
    the client. Every predicate in `when` must pass. An `optional` watch does not hold up the
    start, and begins when its CRD appears.
    """

    @overload
    def __init__(
        self,
        kind: type[R],
        map: Callable[[R], Keys],
        *,
        when: Sequence[Predicate] = (),
        optional: bool = False,
    ) -> None: ...
    @overload
    def __init__(
        self,
        kind: Kind,
        map: Callable[[Json], Keys],
        *,
        when: Sequence[Predicate] = (),
        optional: bool = False,
    ) -> None: ...
    def __init__(
        self,
        kind: AnyKind,
        map: Callable[[Any], Keys],
        *,
        when: Sequence[Predicate] = (),
        optional: bool = False,
    ) -> None:
        self.kind = kind
        self.map = map
        self.when = tuple(when)
        self.optional = optional


class Owns:
    """An entry of `owns` with options. `every_owner` also follows non-controlling references."""

    def __init__(
        self,
        kind: AnyKind,
        *,
        when: Sequence[Predicate] = (),
        every_owner: bool = False,
        optional: bool = False,
    ) -> None:
        self.kind = kind
        self.when = tuple(when)
        self.every_owner = every_owner
        self.optional = optional


def _priority(event: Event) -> int:
    return LOW_PRIORITY if event.replayed else 0


class Router:
    """Makes the handlers that feed one queue."""

    def __init__(self, queue: WorkQueue[Key], name: str) -> None:
        self._queue = queue
        self._log = structlog.get_logger(controller=name)
        self.pumps: list[Pump] = []

    def objects(self, informer: Informer, when: Sequence[Predicate]) -> None:
        def handle(event: Event) -> None:
            self._queue.add(event.key, priority=_priority(event))

        _subscribe(informer, when, handle)

    def owners(self, informer: Informer, owns: Owns, owner: Informer) -> None:
        wanted = owner.kind.group, owner.kind.name

        def handle(event: Event) -> None:
            # Until the owner's scope is known it has no list either, and that will cover this.
            endpoint = owner._endpoint
            namespace = event.key.namespace if endpoint is None or endpoint.namespaced else ""
            for state in event.states:
                for ref in state["metadata"].get("ownerReferences") or ():
                    matches = (ref["apiVersion"].rpartition("/")[0], ref["kind"]) == wanted
                    if matches and (owns.every_owner or ref.get("controller")):
                        self._queue.add(Key(namespace, ref["name"]), priority=_priority(event))

        _subscribe(informer, owns.when, handle)

    def mapped(self, informer: Informer, watch: Watch) -> None:
        pump = Pump(self._queue, self._log)
        self.pumps.append(pump)

        def handle(event: Event) -> None:
            for obj in self._decoded(watch.kind, event):
                keys = watch.map(obj)
                if inspect.isawaitable(keys):
                    pump.backlog.put_nowait((keys, _priority(event)))
                else:
                    for key in keys:
                        self._queue.add(key, priority=_priority(event))

        _subscribe(informer, watch.when, handle)

    def _decoded(self, kind: AnyKind, event: Event) -> Iterator[Any]:
        for state in event.states:
            try:
                yield state if isinstance(kind, Kind) else decode(kind, state)
            except DecodeError as error:
                self._log.warning("cannot map an event", error=str(error))


class Pump:
    """Awaits one watch's async map function in order, so that a slow one delays only itself."""

    def __init__(self, queue: WorkQueue[Key], log: Any) -> None:
        self._queue = queue
        self._log = log
        self.backlog: asyncio.Queue[tuple[Awaitable[Iterable[Key]], int]] = asyncio.Queue()

    async def run(self) -> None:
        try:
            while True:
                await self._step(*await self.backlog.get())
        finally:
            while not self.backlog.empty():
                if inspect.iscoroutine(unstarted := self.backlog.get_nowait()[0]):
                    unstarted.close()

    async def catch_up(self) -> None:
        """Wait for what is in the backlog now, however much is added meanwhile."""
        reached = asyncio.Event()

        async def marker() -> Iterable[Key]:
            reached.set()
            return ()

        self.backlog.put_nowait((marker(), 0))
        await reached.wait()

    async def _step(self, keys: Awaitable[Iterable[Key]], priority: int) -> None:
        try:
            for key in await keys:
                self._queue.add(key, priority=priority)
        except Exception:
            self._log.exception("map function failed")


def _subscribe(
    informer: Informer, when: Sequence[Predicate], handle: Callable[[Event], None]
) -> None:
    def filtered(event: Event) -> None:
        if all(predicate(event) for predicate in when):
            handle(event)

    informer.subscribe(filtered if when else handle)
