"""A manager over a scripted server, so that tests control each event and run on virtual time."""

import asyncio
from collections import defaultdict
from contextlib import asynccontextmanager

import anyio
import orjson
import pytest
from structlog.testing import capture_logs

from controller import Key, Kind, Manager
from controller.errors import NotFound

WIDGET = Kind("test.dev/v1", "Widget", "widgets")
PART = Kind("test.dev/v1", "Part", "parts")
ZONE = Kind("test.dev/v1", "Zone", "zones")  # cluster-scoped
ABSENT = Kind("absent.dev/v1", "Absent", "absents")
A, B = Key("ns", "a"), Key("ns", "b")


class Stage:
    """Stands in for the transport. It lists and watches, and records what is created."""

    server, namespace = "https://stage.invalid", "ns"

    def __init__(self):
        self.delays = {}
        """Seconds to answer a path, by its last segment."""
        self.created = []
        self.connections = 0
        self._objects = defaultdict(dict)
        self._history = []
        self._watchers = []

    def put(self, kind, name, *, spec=None, **metadata):
        objects = self._objects[kind.plural]
        where = {} if kind == ZONE else {"namespace": "ns"}
        metadata = {"name": name, "uid": name, **where, **metadata}
        change = "MODIFIED" if name in objects else "ADDED"
        objects[name] = {"metadata": metadata, "spec": spec or {}}
        self._announce(kind, change, objects[name])

    def delete(self, kind, name):
        self._announce(kind, "DELETED", self._objects[kind.plural].pop(name))

    def _announce(self, kind, change, obj):
        obj["metadata"]["resourceVersion"] = str(len(self._history) + 2)
        entry = kind.plural, orjson.dumps({"type": change, "object": obj}) + b"\n"
        self._history.append(entry)
        for watcher in self._watchers:
            watcher.put_nowait(entry)

    async def __aenter__(self):
        self.connections += 1
        return self

    async def __aexit__(self, *exc_info):
        self.connections -= 1

    async def request(self, method, path, *, body=None, **options):
        last = path.rpartition("/")[2]
        await anyio.sleep(self.delays.get(last, 0))
        if method == "POST":
            self.created.append(orjson.loads(body))
            return body
        if path == "/version":
            return b"{}"
        if path == "/apis/events.k8s.io/v1":
            return _resources(Kind("events.k8s.io/v1", "Event", "events"))
        if path == "/apis/test.dev/v1":
            return _resources(WIDGET, PART, ZONE)
        if last in (WIDGET.plural, PART.plural, ZONE.plural):
            version, items = str(len(self._history) + 1), list(self._objects[last].values())
            return orjson.dumps({"metadata": {"resourceVersion": version}, "items": items})
        raise NotFound(path, code=404)

    @asynccontextmanager
    async def stream(self, path, *, params, **options):
        watcher = asyncio.Queue()
        for entry in self._history[int(params["resourceVersion"]) - 1 :]:
            watcher.put_nowait(entry)
        self._watchers.append(watcher)

        async def lines():
            while True:
                plural, line = await watcher.get()
                if path.endswith(plural):
                    yield line

        yield lines()


def _resources(*kinds):
    served = [{"name": k.plural, "kind": k.name, "namespaced": k != ZONE} for k in kinds]
    return orjson.dumps({"resources": served})


@pytest.fixture
def stage(monkeypatch):
    stage = Stage()
    monkeypatch.setattr("controller._api.server.Transport", lambda *args, **options: stage)
    return stage


@pytest.fixture
def logged():
    with capture_logs() as entries:
        yield entries


class Calls:
    """A reconciler that records its runs. Each takes the next step, or else succeeds."""

    def __init__(self, *steps):
        self._steps = list(steps)
        self.keys, self.times = [], []

    async def __call__(self, obj, ctx):
        self.keys.append(ctx.key)
        self.times.append(anyio.current_time())
        step = self._steps.pop(0) if self._steps else None
        if isinstance(step, BaseException):
            raise step
        return await step() if callable(step) else step

    @property
    def gaps(self):
        return [round(b - a, 3) for a, b in zip(self.times, self.times[1:], strict=False)]

    async def take(self):
        """The keys since the last call, once all that is ready has run."""
        await anyio.sleep(1)
        keys, self.keys = self.keys, []
        return keys


def managing(*work, **options):
    manager = Manager("test", **options)
    for each in work:
        manager.add(each)
    return manager


def counted(manager, name, **labels):
    full = f"controller_runtime_{name}_total"
    return manager.registry.get_sample_value(full, {"controller": "widget", **labels})


async def await_cancelled_future(*args):
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    await future
