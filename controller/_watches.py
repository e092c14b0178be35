"""From events to keys: the wiring between informers and a controller's queue."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, overload

import structlog

from controller._cache import Event, Informer
from controller._cache.informer import Source, form_of
from controller._cluster import Cluster
from controller._codec import R, decode
from controller._kinds import Json, Key, Kind
from controller._lenient import awaits_cleanup, decode_leniently
from controller._models import Resource
from controller._queue import LOW_PRIORITY, WorkQueue
from controller.errors import DecodeError
from controller.logs import _traceback

Predicate = Callable[[Event], bool]
Keys = Iterable[Key] | Awaitable[Iterable[Key]]


class Watch:
    """Reconcile the keys that `map` returns whenever an object of `kind` changes.

    On an update `map` sees both the old and the new object. It may be `async`, to read through
    the client. Every predicate in `when` must pass. An `optional` watch does not hold up the
    start, and begins when its CRD appears. With a `cluster`, it is that one's objects.

    An `Informer` in place of the kind gives dicts, and has its own `optional` and cluster.
    """

    @overload
    def __init__(
        self,
        kind: type[R],
        map: Callable[[R], Keys],
        *,
        when: Sequence[Predicate] = (),
        optional: bool = False,
        cluster: Cluster | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self,
        kind: Kind | Informer,
        map: Callable[[Json], Keys],
        *,
        when: Sequence[Predicate] = (),
        optional: bool = False,
        cluster: Cluster | None = None,
    ) -> None: ...
    def __init__(
        self,
        kind: Source,
        map: Callable[[Any], Keys],
        *,
        when: Sequence[Predicate] = (),
        optional: bool = False,
        cluster: Cluster | None = None,
    ) -> None:
        self.kind = kind
        self.map = map
        self.when = tuple(when)
        self.optional = optional
        self.cluster = cluster


class Owns:
    """An entry of `owns` with options. `every_owner` also follows non-controlling references."""

    def __init__(
        self,
        kind: Source,
        *,
        when: Sequence[Predicate] = (),
        every_owner: bool = False,
        optional: bool = False,
    ) -> None:
        self.kind = kind
        self.when = tuple(when)
        self.every_owner = every_owner
        self.optional = optional


def really_cancelled() -> bool:
    """Tells a shutdown from a CancelledError that leaked out of someone else's future."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _priority(event: Event) -> int:
    return LOW_PRIORITY if event.replayed else 0


class Router:
    """Makes the handlers that feed one queue."""

    def __init__(self, queue: WorkQueue[Key], name: str, on_standby: Callable[[], bool]) -> None:
        self._queue = queue
        self._on_standby = on_standby
        self._missed: dict[Callable[[Event], None], Informer] = {}
        self._log = structlog.get_logger(controller=name)
        self.pumps: list[Pump] = []

    def objects(self, informer: Informer, when: Sequence[Predicate]) -> None:
        def handle(event: Event) -> None:
            self._queue.add(event.key, priority=_priority(event))

        self._subscribe(informer, when, handle)

    def owners(self, informer: Informer, owns: Owns, owner: Informer) -> None:
        wanted = owner.kind.group, owner.kind.name

        def handle(event: Event) -> None:
            # Until the owner's scope is known we guess, and the worker corrects a wrong guess.
            endpoint = owner._endpoint
            namespace = event.key.namespace if endpoint is None or endpoint.namespaced else ""
            for state in event.states:
                for ref in state["metadata"].get("ownerReferences") or ():
                    matches = (ref["apiVersion"].rpartition("/")[0], ref["kind"]) == wanted
                    if matches and (owns.every_owner or ref.get("controller")):
                        self._queue.add(Key(namespace, ref["name"]), priority=_priority(event))

        self._subscribe(informer, owns.when, handle)

    def mapped(self, informer: Informer, watch: Watch) -> None:
        pump = Pump(self._queue, watch, self._log)
        self.pumps.append(pump)
        self._subscribe(informer, watch.when, pump.handle)

    async def catch_up(self) -> None:
        """After a time on standby, hear of what there is now."""
        for handler, informer in self._missed.items():
            await informer._replay(handler)
        for pump in self.pumps:
            await pump.catch_up()

    def _subscribe(
        self, informer: Informer, when: Sequence[Predicate], handle: Callable[[Event], None]
    ) -> None:
        def filtered(event: Event) -> None:
            if self._on_standby():  # or the queue would keep the key of all that ever was
                self._missed[filtered] = informer
            elif not when or all(predicate(event) for predicate in when):
                handle(event)

        informer.subscribe(filtered)


class Pump:
    """Maps the events of one watch. Async calls are awaited in order, and delay only each other."""

    def __init__(self, queue: WorkQueue[Key], watch: Watch, log: Any) -> None:
        self._queue = queue
        self._watch = watch
        self._log = log
        self._backlog: asyncio.Queue[tuple[Event, list[Keys]] | asyncio.Event] = asyncio.Queue()
        self._closed = False

    def handle(self, event: Event) -> None:
        if self._closed:
            return
        results = [self._call(event, state) for state in event.states]
        if any(map(inspect.isawaitable, results)):
            self._backlog.put_nowait((event, results))
        else:
            self._enqueue(event, results)

    async def run(self) -> None:
        while True:
            entry = await self._backlog.get()
            if isinstance(entry, asyncio.Event):
                entry.set()
                continue
            event, results = entry
            try:
                self._enqueue(event, [await self._resolve(event, keys) for keys in results])
            finally:
                _discard(results)
            await asyncio.sleep(0)  # a cached read does not suspend, and the probes need a turn

    async def catch_up(self) -> None:
        """Wait for what is in the backlog now, however much is added meanwhile."""
        reached = asyncio.Event()
        self._backlog.put_nowait(reached)
        await reached.wait()

    def close(self) -> None:
        self._closed = True
        while not self._backlog.empty():
            if isinstance(entry := self._backlog.get_nowait(), tuple):
                _discard(entry[1])

    # Each state is mapped by itself: a failure on the old one must not hide the new one.

    def _call(self, event: Event, state: Json) -> Keys:
        kind = form_of(self._watch.kind)
        try:
            keys = self._watch.map(state if isinstance(kind, Kind) else _decoded(kind, state))
            return keys if inspect.isawaitable(keys) else _checked(keys)
        except DecodeError as error:
            self._log.warning("cannot map an event", error=str(error))
        except Exception as error:
            self._report(event, error)
        return ()

    async def _resolve(self, event: Event, keys: Keys) -> Keys:
        try:
            return _checked(await keys) if inspect.isawaitable(keys) else keys
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and really_cancelled():
                raise
            self._report(event, error)
            return ()

    def _report(self, event: Event, error: BaseException) -> None:
        self._log.error("map function failed", object=str(event.key), exception=_traceback(error))

    def _enqueue(self, event: Event, results: Iterable[Any]) -> None:
        for keys in results:
            for key in keys:
                self._queue.add(key, priority=_priority(event))


def _decoded(model: type[Resource], state: Json) -> Resource:
    """An invalid object that awaits clean-up is mapped too, or its reconciler would never run."""
    try:
        return decode(model, state)
    except DecodeError:
        if awaits_cleanup(state):
            return decode_leniently(model, state)
        raise


def _checked(result: Iterable[Key]) -> list[Key]:
    """A bare Key is iterable too, and would be taken for two keys."""
    keys = list(result)
    if not all(isinstance(key, Key) for key in keys):
        raise TypeError(f"a map function returns a list of Key, not {result!r}")
    return keys


def _discard(results: Iterable[Keys]) -> None:
    """Or Python would warn of each coroutine that a shutdown kept from being awaited."""
    for result in results:
        if inspect.iscoroutine(result):
            result.close()
