"""A `Context` for a test that calls a reconciler itself."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple, cast

import orjson

from controller._cache import Cache, Informer
from controller._cache.scope import WHOLE
from controller._client import Client
from controller._codec import encode
from controller._events import Recorder
from controller._http import Transport
from controller._identity import identify
from controller._kinds import Json, Key, Kind
from controller._models import AnyKind, AnyObject, ObjectMeta, Resource, kind_of
from controller._reconcile import Context
from controller._writer import Target
from controller.testing._fake.fields import Writer
from controller.testing._fake.transport import FakeTransport

_START = datetime(2030, 1, 1, tzinfo=UTC)


class RecordedEvent(NamedTuple):
    """One call of `ctx.events.normal` or `ctx.events.warning`."""

    type: str
    """`Normal` or `Warning`."""
    reason: str
    note: str
    kind: str
    """Of the object that it is about, as is `key`."""
    key: Key


class FakeContext(Context):
    """What `fake_context` returns: a `Context`, with a clock to set and Events to read."""

    time: datetime
    """What `now()` returns and what new objects are stamped with. It moves only when it is set."""
    recorded: list[RecordedEvent]
    """Every Event so far, oldest first. Repeats are neither combined nor dropped."""

    def __init__(self, key: Key, name: str, time: datetime) -> None:
        self.time, self.recorded = time, []
        self._transport = FakeTransport(self._now)
        client = self.client_as(name)._for_reconcile(name, None, key)
        self._cache = client._cache = _LiveCache(client._api)
        super().__init__(key, client, _Notebook(self.recorded), self._now, name)

    def client_as(self, name: str) -> Client:
        """A client for the same objects under another field manager, to play a user or a peer."""
        return _FakeClient(name, self._transport)

    def _now(self) -> datetime:
        if self.time.tzinfo is None:
            raise ValueError(f"the time {self.time} has no zone: give it tzinfo=UTC")
        return self.time.astimezone(UTC)

    def _seed(self, obj: Resource | Json) -> None:
        body = orjson.loads(encode(obj))
        _, kind, key = Target.of(body)
        served = self._transport.catalog.learn(obj, kind, key.namespace)
        namespace = key.namespace or self._transport.namespace
        body["metadata"] = (body.get("metadata") or {}) | {"namespace": namespace}
        stored = self._transport.store(served).seed(body, Writer("test"))
        metadata = orjson.loads(encode(stored["metadata"]))
        if isinstance(obj, Resource):
            obj.metadata = ObjectMeta.model_validate(metadata)
        else:
            obj["metadata"] = metadata


def fake_context(
    *objects: Resource | Json,
    name: str = "controller",
    time: datetime = _START,
    indexes: Mapping[AnyKind, Mapping[str, Callable[[Json], Iterable[str]]]] | None = None,
) -> FakeContext:
    """A context whose client works on `objects`, in memory. The first one gives it its `key`.

    They are stored as they are, status included. Each gets in place the metadata that it lacks,
    such as a UID and the namespace `default`, so that it can go straight to a reconciler.
    `name` is the field manager, and `indexes` holds each kind's index functions by name.
    What only a real server can do raises `NotImplementedError`.
    """
    ctx = FakeContext(Key("", ""), name, time)
    for obj in objects:
        if not isinstance(obj, Resource | dict):
            raise TypeError(f"fake_context takes Resources and dicts, one by one, not {obj!r}")
        ctx._seed(obj)
    if objects:
        ctx.key = identify(objects[0]).key
    for kind, functions in (indexes or {}).items():
        for index, values in functions.items():
            ctx._cache.serving(kind_of(kind)).add_index(index, values)
    return ctx


class _FakeClient(Client):
    """Sees who manages which field, which the objects that a test gets do not show."""

    _server_has_schemas = False

    def __init__(self, name: str, transport: FakeTransport) -> None:
        super().__init__(name=name)
        self._fake = transport
        self._api.use(cast(Transport, transport))

    def _managed_fields(self, stored: Json) -> list[Json]:
        _, kind, key = Target.of(stored)
        return self._fake._stores[kind].managed_fields(key)


class _LiveCache(Cache):
    """Holds every kind. It is never started, and until then a cache asks the server."""

    def serving(self, source: Kind | Informer) -> Informer:
        if isinstance(source, Kind):
            return self.informer(source, WHOLE, optional=False)
        # The informer is a real manager's. A copy of it reads the fake's objects instead.
        copy = self.informer(source.kind, source._scope, optional=False)
        copy._indexes = self.serving(source.kind)._indexes | source._indexes
        return copy


class _Notebook(Recorder):
    def __init__(self, recorded: list[RecordedEvent]) -> None:
        self._recorded = recorded

    def _record(
        self,
        type: str,
        obj: AnyObject,
        reason: str,
        note: str,
        action: str,
        other: AnyObject | None,
    ) -> None:
        who = identify(obj)
        self._recorded.append(RecordedEvent(type, reason, note, who.kind, who.key))
