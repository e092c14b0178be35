"""Turns the events of informers into keys in a controller's queue."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import structlog

from controller._cache import Event, SharedInformer
from controller._cache.informer import form_of
from controller._cache.namespaces import NamespaceNotSelected
from controller._objects.codec import decode
from controller._objects.kinds import Json, Key, Kind
from controller._objects.lenient import awaits_cleanup, decode_leniently
from controller._objects.models import Resource
from controller._reconcile.context import Context
from controller._reconcile.queue import LOW_PRIORITY, WorkQueue
from controller._reconcile.watches import Keys, Owns, Predicate, Watch
from controller.errors import DecodeError
from controller.logs import _traceback


def is_task_cancelled() -> bool:
    """Whether this task was cancelled. Awaiting a cancelled future raises the same error."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _add_key(queue: WorkQueue[Key], key: Key, cause: Event) -> None:
    # In a namespace that has left the cache, a reconciler could take its run for a deletion.
    if not (cause.unwatched and key.namespace == cause.key.namespace):
        queue.add(key, priority=LOW_PRIORITY if cause.replayed else 0)


class EventRouter:
    """Subscribes the event handlers that add keys to one queue."""

    def __init__(self, queue: WorkQueue[Key], name: str, on_standby: Callable[[], bool]) -> None:
        self._queue = queue
        self._on_standby = on_standby
        self._missed: dict[Callable[[Event], None], SharedInformer] = {}
        self._log = structlog.get_logger(controller=name)
        self.mappers: list[EventMapper] = []

    def route_own_keys(self, informer: SharedInformer, when: Sequence[Predicate]) -> None:
        def handle(event: Event) -> None:
            _add_key(self._queue, event.key, event)

        self._subscribe(informer, when, handle)

    def route_to_owners(self, informer: SharedInformer, owns: Owns, owner: SharedInformer) -> None:
        wanted = owner.kind.group, owner.kind.name

        def handle(event: Event) -> None:
            # Until discovery answers, assume a namespaced owner. The worker corrects the key.
            endpoint = owner.endpoint
            namespace = event.key.namespace if endpoint is None or endpoint.namespaced else ""
            for state in event.states:
                for ref in state["metadata"].get("ownerReferences") or ():
                    matches = (ref["apiVersion"].rpartition("/")[0], ref["kind"]) == wanted
                    if matches and (owns.every_owner or ref.get("controller")):
                        _add_key(self._queue, Key(namespace, ref["name"]), event)

        self._subscribe(informer, owns.when, handle)

    def route_mapped(
        self, informer: SharedInformer, watch: Watch, context: Callable[[Key], Context]
    ) -> None:
        mapper = EventMapper(self._queue, watch, context, self._log)
        self.mappers.append(mapper)
        self._subscribe(informer, watch.when, mapper.handle)

    async def catch_up(self) -> None:
        """Replay the stored objects to each handler that dropped events while on standby."""
        for handler, informer in self._missed.items():
            await informer.replay(handler)
        for mapper in self.mappers:
            await mapper.catch_up()

    def _subscribe(
        self, informer: SharedInformer, when: Sequence[Predicate], handle: Callable[[Event], None]
    ) -> None:
        def filtered(event: Event) -> None:
            # A standby replica runs no workers, so its queue would grow without limit.
            if self._on_standby():
                self._missed[filtered] = informer
                return
            for predicate in when:
                if not predicate(event):
                    return
            handle(event)

        informer.subscribe(filtered)


class EventMapper:
    """Maps the events of one watch. It awaits async map calls in order, in its own task."""

    def __init__(
        self, queue: WorkQueue[Key], watch: Watch, context: Callable[[Key], Context], log: Any
    ) -> None:
        self._queue = queue
        self._watch = watch
        self._context = context if _takes_context(watch.map) else None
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
                _close_coroutines(results)
            await asyncio.sleep(0)  # A cached read never yields, so this lets the probes run.

    async def catch_up(self) -> None:
        """Wait for what is in the backlog now, however much is added meanwhile."""
        reached = asyncio.Event()
        self._backlog.put_nowait(reached)
        await reached.wait()

    def close(self) -> None:
        self._closed = True
        while not self._backlog.empty():
            if isinstance(entry := self._backlog.get_nowait(), tuple):
                _close_coroutines(entry[1])

    # Each state is mapped by itself: a failure on the old one must not hide the new one.

    def _call(self, event: Event, state: Json) -> Keys:
        kind, map = form_of(self._watch.kind), self._watch.map
        try:
            obj = state if isinstance(kind, Kind) else _decoded(kind, state)
            keys = map(obj, self._context(event.key)) if self._context else map(obj)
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
            if isinstance(error, asyncio.CancelledError) and is_task_cancelled():
                raise
            self._report(event, error)
            return ()

    def _report(self, event: Event, error: BaseException) -> None:
        if isinstance(error, NamespaceNotSelected) and error.namespace == event.key.namespace:
            return  # The event's namespace has left the cache, so nothing there needs a reconcile.
        self._log.error("map function failed", object=str(event.key), exception=_traceback(error))

    def _enqueue(self, event: Event, results: Iterable[Any]) -> None:
        for keys in results:
            for key in keys:
                _add_key(self._queue, key, event)


def _takes_context(map: Callable[..., Keys]) -> bool:
    """Only a second parameter with no default counts, so `lambda obj, n=n: ...` keeps its `n`."""
    try:
        parameters = inspect.signature(map, follow_wrapped=False).parameters.values()
        if any(each.kind is each.VAR_POSITIONAL for each in parameters):  # It may be a decorator's.
            parameters = inspect.signature(map).parameters.values()
    except ValueError:  # Some functions that are written in C have no signature.
        return False
    positional = (p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
    return sum(each.default is each.empty for each in positional) > 1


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


def _close_coroutines(results: Iterable[Keys]) -> None:
    """Without this, Python warns about each coroutine that a shutdown left unawaited."""
    for result in results:
        if inspect.iscoroutine(result):
            result.close()
