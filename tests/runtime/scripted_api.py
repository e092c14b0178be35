"""An in-memory transport that answers as a test tells it to, for use on virtual time."""

import asyncio
from collections import deque
from contextlib import asynccontextmanager
from typing import NamedTuple

import anyio
import orjson

from controller import Client, Kind, Resource
from controller._cache import Cache, CacheScope
from controller._cache.reflector import IDLE_TIMEOUT_S
from controller.errors import TransportError, _from_status

THING = Kind("example.com/v1", "Thing")


class Thing(Resource, api_version="example.com/v1"):
    size: int = 0


def thing(name, version, *, namespace="ns", uid=None, metadata=(), **fields):
    identity = {"name": name, "namespace": namespace, "uid": uid or f"uid-{name}"}
    metadata = {**identity, "resourceVersion": str(version), **dict(metadata)}
    return {"apiVersion": "example.com/v1", "kind": "Thing", "metadata": metadata, **fields}


def page(version, *items, more=""):
    return {"metadata": {"resourceVersion": str(version), "continue": more}, "items": items}


def status(code, reason="", **details):
    return {"kind": "Status", "code": code, "reason": reason, "details": details}


def refusal(code, reason="", **details):
    return _from_status(status(code, reason, **details))


def line(change, obj):
    return orjson.dumps({"type": change, "object": obj}) + b"\n"


def bookmark(version):
    return line("BOOKMARK", {"metadata": {"resourceVersion": str(version)}})


async def settle():
    """Virtual time moves only once every task has done what it can."""
    await anyio.sleep(0.001)


class Call(NamedTuple):
    time: float
    verb: str
    path: str
    params: dict
    options: dict


class Server:
    """Lists get the next of `lists`, the last one for good. Other requests get `answers`."""

    server = "https://scripted.invalid"

    def __init__(self):
        self.calls = []
        self.installed = True
        self.groups = {"groups": [{"name": "example.com"}]}
        self.lists = deque([page(1)])
        self.answers = deque()
        self.watch_refusals = deque()
        self.chunks = asyncio.Queue()

    def will_list(self, *pages):
        self.lists = deque(pages)

    def seen(self, verb):
        return [call for call in self.calls if call.verb == verb]

    async def send(self, *chunks):
        """Feed the watch. None ends it cleanly, and an exception breaks it."""
        for chunk in chunks:
            self.chunks.put_nowait(chunk)
        await settle()

    async def request(self, method, path, *, params=None, **options):
        if path == "/apis/example.com/v1":
            verb, resource = "discover", {"name": "things", "kind": "Thing", "namespaced": True}
            answer = {"resources": [resource]} if self.installed else refusal(404)
        elif path == "/apis":
            verb, answer = "groups", self.groups
        elif method == "GET" and path.endswith("/things"):
            verb, answer = "list", self.lists.popleft() if len(self.lists) > 1 else self.lists[0]
        else:
            verb, answer = method.lower(), self.answers.popleft()
        self.calls.append(Call(anyio.current_time(), verb, path, dict(params or {}), options))
        if callable(answer):
            answer = await answer()
        if isinstance(answer, Exception):
            raise answer
        return answer if isinstance(answer, bytes) else orjson.dumps(answer)

    @asynccontextmanager
    async def stream(self, path, *, params, **options):
        self.calls.append(Call(anyio.current_time(), "watch", path, dict(params), options))
        if self.watch_refusals:
            raise self.watch_refusals.popleft()
        yield self._read(anyio.current_time() + options["deadline"], options["idle"])

    async def _read(self, until, idle):
        while True:
            try:
                async with asyncio.timeout_at(min(until, anyio.current_time() + idle)):
                    chunk = await self.chunks.get()
            except TimeoutError as error:
                raise TransportError("the connection fell silent") from error
            if chunk is None:
                return
            if isinstance(chunk, Exception):
                raise chunk
            yield chunk


class Rig:
    """A client and its cache, wired as a manager wires them, over a scripted server."""

    def __init__(self, *items, version=10, optional=False, **scope):
        self.server, self.client, self.events = Server(), Client(), []
        self.server.will_list(page(version, *items))
        self.client._api.use(self.server)
        self.cache = self.client._cache = Cache(self.client._api)
        self.informer = self.cache.informer(THING, CacheScope(**scope), optional=optional)
        self.informer.subscribe(self.events.append)

    @asynccontextmanager
    async def running(self, namespaces=(), idle=IDLE_TIMEOUT_S):
        async with anyio.create_task_group() as tasks:
            self.cache.start(tasks.start_soon, namespaces, idle)
            await settle()
            yield self.server
            tasks.cancel_scope.cancel()

    def heard(self):
        """The events since the last call."""
        heard = [(event.type, event.key.name) for event in self.events]
        self.events.clear()
        return heard

    def stored(self):
        return sorted(obj["metadata"]["name"] for obj in self.informer.peek())

    async def find(self, name):
        return await self.client.find(THING, name, namespace="ns")
