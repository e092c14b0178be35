"""A controller: its wiring, its workers, and what each outcome does to the queue."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self, overload

import anyio

from controller._cache import Cache, Informer
from controller._cache.informer import Source, form_of, kind_of_source
from controller._client import Client
from controller._codec import R
from controller._events import Recorder
from controller._kinds import Json, Key, Kind
from controller._metrics import Metrics
from controller._models import kind_of
from controller._queue import WorkQueue
from controller._reconcile import Context, Result
from controller._repeats import Followed
from controller._watches import Owns, Predicate, Router, Watch, really_cancelled
from controller.errors import Conflict, DecodeError, Error, NotWatched, TerminalError, UnknownKind
from controller.logs import _traceback

_BUGS = (TypeError, AttributeError, AssertionError, NameError)  # our nearest thing to a Go panic


@dataclass(frozen=True)
class Runtime:
    """What a manager lends to its controllers."""

    client: Client
    cache: Cache
    events: Recorder
    metrics: Metrics
    clock: Callable[[], datetime]
    on_standby: Callable[[], bool]
    check_lease: Callable[[], None]


class Controller:
    """Calls `reconcile(obj, ctx)` when an object of `kind`, or something it depends on, changes.

    The reconciler is not told what changed, is not called for an object that is gone, and never
    runs twice at once for one object.

    :param kind: a model gives typed objects, and a `Kind` or an `Informer` gives dicts
    :param informer: which informer of `kind` to follow and read, if it has several
    :param owns: kinds whose events run the object that their owner reference names
    :param watches: kinds whose events run the keys that a map function returns
    :param when: predicates on the events of `kind` itself
    :param name: for logs and metrics; the kind in lower case by default
    :param field_manager: its applies are made as `MANAGER/field_manager`. The default is `name`.
        Controllers that each apply the whole of one object need the same
    :param workers: how many objects are reconciled at once
    :param timeout: seconds after which a reconcile is cancelled and counts as an error
    :param optional: let the manager start without the CRD, and begin when it appears
    """

    @overload
    def __init__(
        self,
        kind: type[R],
        reconcile: Callable[[R, Context], Awaitable[Result | None]],
        *,
        informer: Informer | None = None,
        owns: Sequence[Source | Owns] = (),
        watches: Sequence[Watch] = (),
        when: Sequence[Predicate] = (),
        name: str | None = None,
        field_manager: str | None = None,
        workers: int = 1,
        timeout: float | None = None,
        optional: bool = False,
    ) -> None: ...
    @overload
    def __init__(
        self,
        kind: Kind | Informer,
        reconcile: Callable[[Json, Context], Awaitable[Result | None]],
        *,
        informer: Informer | None = None,
        owns: Sequence[Source | Owns] = (),
        watches: Sequence[Watch] = (),
        when: Sequence[Predicate] = (),
        name: str | None = None,
        field_manager: str | None = None,
        workers: int = 1,
        timeout: float | None = None,
        optional: bool = False,
    ) -> None: ...
    def __init__(
        self,
        kind: Source,
        reconcile: Callable[[Any, Context], Awaitable[Result | None]],
        *,
        informer: Informer | None = None,
        owns: Sequence[Source | Owns] = (),
        watches: Sequence[Watch] = (),
        when: Sequence[Predicate] = (),
        name: str | None = None,
        field_manager: str | None = None,
        workers: int = 1,
        timeout: float | None = None,
        optional: bool = False,
    ) -> None:
        form = self._form = form_of(kind)
        if informer and informer.kind != kind_of(form):
            raise ValueError(
                f"a controller of {kind_of(form)} cannot use an informer of {informer.kind}"
            )

        async def fetch_and_reconcile(key: Key, ctx: Context) -> Result | None:
            try:
                obj = await ctx.client._find(informer or kind, form, key, live=False)
            except (UnknownKind, NotWatched):  # no CRD, or a namespace that is not ours to serve
                return None
            except (DecodeError, ValueError) as error:  # the latter for a key that names nothing
                raise TerminalError(str(error)) from error
            if obj is None:
                return None
            if key.namespace and not (Key.of(obj) if isinstance(obj, dict) else obj.key).namespace:
                # Under two keys, a cluster-scoped object could be with two workers at once.
                self.enqueue(Key("", key.name))
                return None
            return await reconcile(obj, ctx)

        name = name or kind_of(form).name.lower()
        self._setup(name, field_manager, fetch_and_reconcile, workers, timeout)
        self._primary: Owns | None = Owns(informer or kind, when=when, optional=optional)
        self._owns = [entry if isinstance(entry, Owns) else Owns(entry) for entry in owns]
        self._watches = tuple(watches)

    @classmethod
    def for_keys(
        cls,
        name: str,
        reconcile: Callable[[Key, Context], Awaitable[Result | None]],
        *,
        watches: Sequence[Watch] = (),
        field_manager: str | None = None,
        workers: int = 1,
        timeout: float | None = None,
    ) -> Self:
        """A controller whose reconciler gets bare keys, from `watches` and from `enqueue`.

        Use it to hear of objects that are gone, or for keys that name no object.
        """
        self = cls.__new__(cls)
        self._setup(name, field_manager, reconcile, workers, timeout)
        self._primary, self._owns, self._watches = None, [], tuple(watches)
        return self

    def _setup(
        self,
        name: str,
        field_manager: str | None,
        reconcile: Callable[[Key, Context], Awaitable[Result | None]],
        workers: int,
        timeout: float | None,
    ) -> None:
        if workers < 1:
            raise ValueError(f"the controller {name} needs at least one worker, not {workers}")
        if timeout is not None and not timeout > 0:
            raise ValueError(
                f"the controller {name} needs a timeout above 0 or None, not {timeout}"
            )
        self.name = name
        self._field_manager = field_manager or name
        self._reconcile = reconcile
        self._workers = workers
        self._timeout = timeout
        self._queue: WorkQueue[Key] | None = None

    def enqueue(self, key: Key, *, after: float = 0.0, priority: int = 0) -> None:
        """Reconcile a key for a reason from outside the cluster. Call it on the event loop."""
        if self._queue is None:
            raise RuntimeError(f"add the controller {self.name} to a manager first")
        if not isinstance(key, Key):
            raise TypeError(f"the controller {self.name} takes Key(namespace, name), not {key!r}")
        self._queue.add(key, after=after, priority=priority)

    def _attach(self, runtime: Runtime) -> "Workers":
        if self._queue is not None:
            raise RuntimeError(f"the controller {self.name} already belongs to a manager")
        self._queue = WorkQueue(self.name, runtime.metrics.queues)
        return Workers(self, self._queue, runtime)


class Workers:
    def __init__(self, controller: Controller, queue: WorkQueue[Key], runtime: Runtime) -> None:
        self._primary: tuple[Informer, Followed] | None = None
        self._is_wired = False
        self._controller = controller
        self._queue = queue
        self._router = Router(queue, controller.name, runtime.on_standby)
        self._runtime = runtime
        self._metrics = runtime.metrics.controller(controller.name, controller._workers)
        self._draining = False
        self._mapping: anyio.CancelScope | None = None

    def wire(self) -> None:
        """Subscribe to the informers. Until the start, a `watch` can change what a kind means."""
        if self._is_wired:
            return
        controller, cache, router = self._controller, self._runtime.cache, self._router

        def informer(source: Owns | Watch) -> Informer:
            if isinstance(source, Watch) and source.cluster:
                return source.cluster._cache.for_wiring(source.kind, optional=source.optional)
            if isinstance(source, Watch) and isinstance(source.kind, Informer):
                return source.kind  # it may be another cluster's
            return cache.for_wiring(source.kind, optional=source.optional)

        # Every informer is found before the first subscription, so that an error leaves none.
        primary = controller._primary
        own = informer(primary) if primary else None
        children = [(each, informer(each)) for each in controller._owns]
        watched = [(each, informer(each)) for each in controller._watches]
        self._is_wired = True
        if primary and own:
            cache.note_model(controller._form)
            router.objects(own, primary.when)
            for owns, child in children:
                router.owners(child, owns, own)
            owned = {kind_of_source(each.kind): child for each, child in children if not each.when}
            self._primary = own, Followed(own.kind, None if primary.when else own, owned)
        for watch, source in watched:
            router.mapped(source, watch)

    async def run(self) -> None:
        """Returns after `drain`, once the running reconciles have."""
        if self._draining:
            return
        async with anyio.create_task_group() as workers:
            async with anyio.create_task_group() as pumps:
                self._mapping = pumps.cancel_scope
                for pump in self._router.pumps:
                    pumps.start_soon(pump.run)
                await self._router.catch_up()
                for _ in range(self._controller._workers):
                    workers.start_soon(self._work)
                await anyio.sleep_forever()
            if not self._draining:
                workers.cancel_scope.cancel()
        # A task group ends without an error when one of its tasks is cancelled.
        if not self._draining:
            raise RuntimeError(f"the controller {self._controller.name} was cancelled from outside")

    def drain(self) -> None:
        self._draining = True
        self._queue.shutdown()
        for pump in self._router.pumps:
            pump.close()
        if self._mapping:
            self._mapping.cancel()

    async def _work(self) -> None:
        runtime, metrics = self._runtime, self._metrics
        applies_as = f"{runtime.client._name}/{self._controller._field_manager}"
        while taken := await self._queue.get():
            (key, priority), followed = taken, None
            if self._primary:
                informer, followed = self._primary
                # The read would wait for our last write anyway, whose event asks for another run.
                await informer._barrier.overdue([key])
                priority = self._queue.begin_anew(key, priority)
            client = runtime.client._for_reconcile(applies_as, followed, key)
            runtime.check_lease()  # a blocked loop delays the renewals too
            ctx = Context(key, client, runtime.events, runtime.clock, self._controller.name)
            started = time.perf_counter()
            metrics.active += 1
            try:
                self._requeue(ctx, priority, await self._attempt(ctx))
                if (run := client._reconciling) and run.invalid:
                    runtime.events.warning(run.invalid[0], "InvalidObject", run.invalid[1])
            finally:
                metrics.active -= 1
                metrics.time.observe(time.perf_counter() - started)
                self._queue.done(key)
            # Neither a ready key nor a cached read suspends, so a backlog would starve the probes.
            await asyncio.sleep(0)

    async def _attempt(self, ctx: Context) -> Result | Exception | None:
        reconcile, timeout = self._controller._reconcile, self._controller._timeout
        try:
            if timeout is None:
                return await reconcile(ctx.key, ctx)
            with anyio.move_on_after(timeout):
                return await reconcile(ctx.key, ctx)
            self._metrics.timeouts.inc()
            return Error(f"the reconcile was cancelled after its timeout of {timeout:g} s")
        except Exception as error:
            return error
        except asyncio.CancelledError as error:
            if really_cancelled():
                raise
            stray = RuntimeError("the reconciler awaited something that was cancelled")
            stray.__cause__ = error
            return stray

    def _requeue(self, ctx: Context, priority: int, outcome: object) -> None:
        queue, metrics, key = self._queue, self._metrics, ctx.key
        match outcome:
            case None | Result(requeue_after=None):
                queue.forget(key)
                metrics.successes.inc()
            case Result(requeue_after=float() | int() as delay, priority=chosen):
                queue.forget(key)
                queue.add(key, after=delay, priority=priority if chosen is None else chosen)
                metrics.requeues.inc()
            case Exception():
                causes = _causes(outcome)
                if any(isinstance(cause, TerminalError) for cause in causes):
                    metrics.terminal_errors.inc()
                else:
                    queue.add_with_backoff(key, priority=priority)
                if any(isinstance(cause, _BUGS) for cause in causes):
                    metrics.panics.inc()
                metrics.failures.inc()
                metrics.errors.inc()
                _log_failure(ctx, outcome)
            case _:
                wrong = TypeError(f"a reconciler returns None or a Result, not {outcome!r}")
                self._requeue(ctx, priority, wrong)


def _causes(error: BaseException) -> list[BaseException]:
    """The error and all that it wraps. `raise group.exceptions[0] from group` makes a cycle."""
    found: dict[int, BaseException] = {}
    pending: list[BaseException | None] = [error]
    while pending:
        if (cause := pending.pop()) is not None and id(cause) not in found:
            found[id(cause)] = cause
            pending.append(cause.__cause__)
            if isinstance(cause, BaseExceptionGroup):
                pending += cause.exceptions
    return list(found.values())


def _log_failure(ctx: Context, error: Exception) -> None:
    if isinstance(error, Conflict):  # routine: someone else wrote first, and we will look again
        ctx.log.debug("reconcile met a conflict", error=str(error))
    elif isinstance(error, Error):  # these explain themselves
        ctx.log.error("reconcile failed", error=str(error))
    else:
        ctx.log.error("reconcile failed", error=repr(error), exception=_traceback(error))
