"""Kubernetes Events, for `kubectl describe`. Best effort: recording never waits or fails.

Every Event is a write to etcd, so a controller in a hot loop must not be able to make many.
Repeats are counted into a series, near-repeats are combined, and each object has a budget.
"""

import asyncio
import random
import re
import socket
import uuid
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol, TypeVar

import structlog
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_random

from controller._objects.identity import ObjectIdentity, identify, truncate_utf8
from controller._objects.kinds import Json
from controller._objects.models import AnyObject
from controller.errors import AlreadyExists, Error, Forbidden, NotFound, TransportError
from controller.logs import _traceback

# These are the server's limits.
_MAX_NOTE_BYTES = 1024
_MAX_FIELD_BYTES = 128
_MAX_NAME_CHARACTERS = 253
_NAME = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"

# These values are those of client-go's two recorders.
_MAX_QUEUED = 1000
_MAX_REMEMBERED = 4096
_TRIES = 12
_RETRY_SECONDS = (10.0, 12.5)
_QUIET_SECONDS = 6 * 60.0  # A series ends after this long without a repeat.
# A running series is written this often, because Events expire after an hour.
_REFRESH_SECONDS = 30 * 60.0
_BURST = 25  # Each object may get this many new Events of one type at once.
_REFILL_SECONDS = 300.0  # After the burst, it may get one more in each such period.
_COMBINE_FROM = 10  # From this many different notes for one reason, the Events are combined.
_COMBINE_SECONDS = 600.0  # That count starts again after this long without a new note.
_COMBINED = "(combined from similar events): "

_V = TypeVar("_V")


class EventWriter(Protocol):
    async def create(self, obj: Json, /) -> Json: ...

    async def patch(self, obj: Json, patch: Json, /) -> Json: ...


@dataclass(slots=True, eq=False)
class _EventSeries:
    """One Event and its repeats. Floats are times of the event loop."""

    event: Json
    observed: datetime
    seen_at: float
    queued_at: float
    count: int = 1
    settled: int = 0
    """The count that was last written, or given up on."""
    exists: bool = False
    timer: asyncio.TimerHandle | None = None
    """It is set only while there are repeats that are neither written nor queued."""

    @property
    def due(self) -> float:
        return min(self.seen_at + _QUIET_SECONDS, self.queued_at + _REFRESH_SECONDS)


def _remember(cache: OrderedDict[Hashable, _V], key: Hashable, value: _V) -> _V | None:
    """Store a value, and return the oldest one if that had to be evicted."""
    cache[key] = value
    cache.move_to_end(key)
    return cache.popitem(last=False)[1] if len(cache) > _MAX_REMEMBERED else None


def _micro_time(time: datetime) -> str:
    return time.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"


def _reference(who: ObjectIdentity) -> Json:
    fields = ("apiVersion", "kind", "namespace", "name", "uid")
    return {field: value for field, value in zip(fields, who, strict=True) if value}


class Recorder:
    """Records Events about objects, as `ctx.events`. Call it from the event loop."""

    def normal(
        self,
        obj: AnyObject,
        reason: str,
        note: str,
        *,
        action: str | None = None,
        related: AnyObject | None = None,
    ) -> None:
        """Record that something expected happened. `reason` is CamelCase; `note` is for people."""
        self._record("Normal", obj, reason, note, action or reason, related)

    def warning(
        self,
        obj: AnyObject,
        reason: str,
        note: str,
        *,
        action: str | None = None,
        related: AnyObject | None = None,
    ) -> None:
        """Record that something went wrong. `reason` is CamelCase; `note` is for people."""
        self._record("Warning", obj, reason, note, action or reason, related)

    @abstractmethod
    def _record(
        self,
        type: str,
        obj: AnyObject,
        reason: str,
        note: str,
        action: str,
        other: AnyObject | None,
    ) -> None:
        """Each of the methods above calls this."""


class EventSender(Recorder):
    """The recorder of a manager. It sends Events to the API server in the background."""

    def __init__(self, client: EventWriter, controller: str, clock: Callable[[], datetime]) -> None:
        self._client = client
        self._controller = controller
        self._instance = truncate_utf8(f"{controller}-{socket.gethostname()}", _MAX_FIELD_BYTES)
        self._clock = clock
        self._log = structlog.get_logger(controller=controller)
        self._last_stamp = 0

        self._series: OrderedDict[Hashable, _EventSeries] = OrderedDict()
        # Each value is the number of notes and the time of the last.
        self._notes: OrderedDict[Hashable, tuple[int, float]] = OrderedDict()
        # Each value is the remaining budget and the time at which it was computed.
        self._budgets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

        self._outbox: OrderedDict[_EventSeries, None] = OrderedDict()
        self._overflowing = False
        self._has_unsent = asyncio.Event()
        self._writing = asyncio.Lock()  # `flush` may overlap `run`

    async def run(self) -> None:
        """Send Events until cancelled. One that was being sent is left for `flush`."""
        while True:
            await self._has_unsent.wait()
            await self._drain(_TRIES)
            self._has_unsent.clear()

    async def flush(self) -> None:
        """Send all unsent Events and repeats, with one try each. The caller must set a deadline."""
        await self._drain(1)
        for series in list(self._series.values()):
            if series.timer is not None:
                self._enqueue(series)
                await self._drain(1)

    def _record(
        self,
        type: str,
        obj: AnyObject,
        reason: str,
        note: str,
        action: str,
        other: AnyObject | None,
    ) -> None:
        now = asyncio.get_running_loop().time()
        regarding, related = identify(obj), None if other is None else identify(other)
        topic = (regarding, related, type, reason, action)
        note = truncate_utf8(note, _MAX_NOTE_BYTES)
        key: Hashable = (topic, note)
        if self._repeat(key, now):
            return
        if self._count_note(topic, now) >= _COMBINE_FROM:
            key, note = topic, truncate_utf8(_COMBINED + note, _MAX_NOTE_BYTES)
            if self._repeat(key, now):
                return
        if not self._spend((regarding, type), now):
            self._log.debug("Event dropped: too many", object=str(regarding), reason=reason)
            return

        time = self._clock()
        event: Json = {
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {
                "name": self._name(regarding.name, time),
                "namespace": regarding.namespace or "default",
            },
            "eventTime": _micro_time(time),
            "type": type,
            "reason": truncate_utf8(reason, _MAX_FIELD_BYTES),
            "action": truncate_utf8(action, _MAX_FIELD_BYTES),
            "note": note,
            "regarding": _reference(regarding),
            "reportingController": self._controller,
            "reportingInstance": self._instance,
        }
        if related is not None:
            event["related"] = _reference(related)
        series = _EventSeries(event, time, seen_at=now, queued_at=now)
        if self._enqueue(series):
            evicted = _remember(self._series, key, series)
            if evicted is not None and evicted.timer is not None:
                self._enqueue(evicted)

    def _repeat(self, key: Hashable, now: float) -> bool:
        """Count an occurrence into its series, if that is still running."""
        series = self._series.get(key)
        if series is None or now - series.seen_at >= _QUIET_SECONDS:
            return False
        self._series.move_to_end(key)
        series.count += 1
        series.seen_at, series.observed = now, self._clock()
        # The first repeat is written at once, to show that the Event is repeating.
        if series.count == 2:
            self._enqueue(series)
        elif series.timer is None:
            self._enqueue_when_due(series)
        return True

    def _count_note(self, topic: Hashable, now: float) -> int:
        count, last_at = self._notes.get(topic, (0, now))
        count = count + 1 if now - last_at < _COMBINE_SECONDS else 1
        _remember(self._notes, topic, (count, now))
        return count

    def _spend(self, key: Hashable, now: float) -> bool:
        left, as_of = self._budgets.get(key, (_BURST, now))
        left = min(_BURST, left + (now - as_of) / _REFILL_SECONDS)
        _remember(self._budgets, key, (left - 1 if left >= 1 else left, now))
        return left >= 1

    def _name(self, regarding: str, time: datetime) -> str:
        # The clock has only microseconds. Random nanoseconds keep two recorders' names apart.
        nanoseconds = round(time.timestamp() * 1e6) * 1000 + random.randrange(1000)
        self._last_stamp = max(nanoseconds, self._last_stamp + 1)
        name = f"{regarding}.{self._last_stamp:x}"
        valid = len(name) <= _MAX_NAME_CHARACTERS and re.fullmatch(_NAME, name)
        return name if valid else str(uuid.uuid4())

    def _enqueue_when_due(self, series: _EventSeries, reached: float = float("-inf")) -> None:
        # Repeats move the deadline but not the timer, which looks again when it fires.
        if (due := series.due) <= reached:
            self._enqueue(series)
        else:
            loop = asyncio.get_running_loop()
            series.timer = loop.call_at(due, self._enqueue_when_due, series, due)

    def _enqueue(self, series: _EventSeries) -> bool:
        if series.timer is not None:
            series.timer.cancel()
            series.timer = None
        if len(self._outbox) >= _MAX_QUEUED and series not in self._outbox:
            if not self._overflowing:
                self._log.warning("Dropping Events: the server is not taking them fast enough")
            self._overflowing = True
            return False
        series.queued_at = asyncio.get_running_loop().time()
        self._outbox[series] = None
        self._has_unsent.set()
        return True

    async def _drain(self, tries: int) -> None:
        while self._outbox:
            # It stays in the outbox meanwhile, so that a cancellation does not lose it.
            series = next(iter(self._outbox))
            retrying = AsyncRetrying(
                retry=retry_if_exception_type(TransportError),
                stop=stop_after_attempt(tries),
                wait=wait_random(*_RETRY_SECONDS),
                reraise=True,
            )
            try:
                await retrying(self._send, series)
            except Exception as error:
                series.settled = series.count
                self._report(series.event, error)
            self._outbox.pop(series, None)
            # Repeats that arrived during the write have no timer, so they are queued here.
            if series.count > series.settled and series.timer is None:
                self._enqueue(series)
        self._overflowing = False

    async def _send(self, series: _EventSeries) -> None:
        async with self._writing:
            if (count := series.count) == series.settled:
                return
            repeats = {"count": count, "lastObservedTime": _micro_time(series.observed)}
            update = {"series": repeats} if count > 1 else {}
            if series.exists:
                try:
                    await self._client.patch(series.event, update)
                except NotFound:  # The Event has expired.
                    series.exists = False
            if not series.exists:
                try:
                    await self._client.create(series.event | update)
                except AlreadyExists:  # An earlier try succeeded, and only its answer was lost.
                    if update:
                        await self._client.patch(series.event, update)
            series.exists, series.settled = True, count

    def _report(self, event: Json, error: Exception) -> None:
        # A terminating or deleted namespace accepts no Events, which needs no warning.
        routine = isinstance(error, NotFound) or (
            isinstance(error, Forbidden)
            and any(
                cause.get("reason") == "NamespaceTerminating"
                for cause in error.details.get("causes") or ()
            )
        )
        (self._log.debug if routine else self._log.warning)(
            "Could not record an Event",
            regarding=event["regarding"],
            reason=event["reason"],
            error=str(error),
            exception=None if isinstance(error, Error) else _traceback(error),
        )
