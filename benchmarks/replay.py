"""A stand-in for the API server that holds more objects than a real one can on a small machine.

It lists, watches and stores, and checks nothing but versions. A pod that is created gets its
node and succeeds at once.
"""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import orjson
from aiohttp import web

from benchmarks.floors.client import Json
from controller.testing._fake.patches import merge_patch
from mappers.labels import PLANNED_NODE

_KINDS = {
    "/api/v1": (
        *("Pod", "Node", "ResourceQuota", "PodTemplate", "Namespace", "LimitRange"),
        *("PersistentVolume", "PersistentVolumeClaim", "Event"),
    ),
    "/apis/batch/v1": ("Job",),
    "/apis/node.k8s.io/v1": ("RuntimeClass",),
    "/apis/workload.codeflare.dev/v1beta1": ("AppWrapper", "ClusterInfo"),
    "/apis/moorage.dev/v1alpha1": ("Task", "Queue", "QueueReport"),
}
_CLUSTER_SCOPED = ("Node", "Namespace", "PersistentVolume", "RuntimeClass", "Queue")
_HISTORY = 10_000  # events, for a watch that begins a moment after its list
_EXPIRED = b'{"type":"ERROR","object":{"kind":"Status","code":410,"reason":"Expired"}}\n'


@dataclass
class _Collection:
    objects: dict[str, bytes] = field(default_factory=dict)
    """The objects are keyed by name, since there is only one namespace."""
    snapshot: tuple[int, list[bytes]] = field(default_factory=lambda: (0, []))
    history: deque[tuple[int, bytes]] = field(default_factory=lambda: deque(maxlen=_HISTORY))
    watches: list[asyncio.Queue[bytes]] = field(default_factory=list)


class ReplayServer:
    url: str

    def __init__(self, succeeded: Json) -> None:
        """`succeeded` is the status of a pod that has ended well."""
        self._succeeded = succeeded
        self._version = 1
        self._all = {_plural(kind): _Collection() for kinds in _KINDS.values() for kind in kinds}
        self.events = 0

    def get(self, plural: str, name: str) -> Json:
        obj: Json = orjson.loads(self._all[plural].objects[name])
        return obj

    def has(self, plural: str, name: str) -> bool:
        return name in self._all[plural].objects

    def add(self, plural: str, obj: Json) -> Json:
        created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        obj["metadata"].update(uid=str(uuid.uuid4()), creationTimestamp=created, generation=1)
        return self.change(plural, obj, "ADDED")

    def change(self, plural: str, obj: Json, how: str = "MODIFIED") -> Json:
        self._version += 1
        self.events += 1
        obj["metadata"]["resourceVersion"] = str(self._version)
        collection, data = self._all[plural], bytes(memoryview(orjson.dumps(obj)))
        if how == "DELETED":
            del collection.objects[obj["metadata"]["name"]]
        else:
            collection.objects[obj["metadata"]["name"]] = data
        line = b'{"type":"%s","object":%s}\n' % (how.encode(), data)
        collection.history.append((self._version, line))
        for watch in collection.watches:
            watch.put_nowait(line)
        return obj

    async def relist(self) -> None:
        """Expire every watch, and return once each is open again."""
        watched = [each for each in self._all.values() if each.watches]
        for collection in watched:
            collection.watches.pop().put_nowait(_EXPIRED)
        await self.watching()

    async def watching(self) -> None:
        while not all(each.watches for each in self._all.values()):  # noqa: ASYNC110
            await asyncio.sleep(0.1)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        runner = web.ServerRunner(
            web.Server(self._answer, access_log=None, handler_cancellation=True)
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield
        finally:
            await runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path == "/version":
            return _json({})
        prefix = next((each for each in _KINDS if request.path.startswith(each)), None)
        if prefix is None:
            return _refusal(404, "NotFound", "")
        path = request.path.removeprefix(prefix).removeprefix("/namespaces/default")
        plural, name, *_ = [*path.split("/")[1:], "", ""]
        if not plural:
            return _json({"resources": list(map(_resource, _KINDS[prefix]))})
        if name:
            return await self._one(request, plural, name)
        if request.method == "POST":
            return self._create(
                plural, orjson.loads(await request.read()), "dryRun" in request.query
            )
        if "watch" in request.query:
            return await self._watch(request, self._all[plural])
        return self._page(request, self._all[plural])

    async def _one(self, request: web.BaseRequest, plural: str, name: str) -> web.Response:
        patch = orjson.loads(await request.read()) if request.method in ("PATCH", "PUT") else {}
        if not self.has(plural, name):
            return _refusal(404, "NotFound", name)
        obj = self.get(plural, name)
        version = obj["metadata"]["resourceVersion"]
        if patch.get("metadata", {}).get("resourceVersion", version) != version:
            return _refusal(409, "Conflict", name)
        if request.method == "PUT":
            obj = self.change(plural, patch)
        elif request.method != "GET":
            how = "DELETED" if request.method == "DELETE" else "MODIFIED"
            obj = self.change(plural, merge_patch(obj, patch), how)
        return _json(obj)

    def _create(self, plural: str, obj: Json, dry_run: bool) -> web.Response:
        if dry_run:
            return _json(obj)
        if plural != "pods":
            return _json(self.add(plural, obj))
        answer = _json(self.add(plural, obj | {"status": {"phase": "Pending"}}))
        obj["spec"]["nodeName"] = obj["metadata"]["annotations"][PLANNED_NODE]
        self.change(plural, obj | {"status": {"phase": "Pending"}})
        self.change(plural, obj | {"status": self._succeeded})
        return answer

    def _page(self, request: web.BaseRequest, collection: _Collection) -> web.Response:
        if not (start := int(request.query.get("continue", 0))):
            collection.snapshot = self._version, list(collection.objects.values())
        (version, objects), end = collection.snapshot, start + int(request.query["limit"])
        metadata = {"resourceVersion": str(version), "continue": str(end) * (end < len(objects))}
        body = b'{"metadata":%s,"items":[%s]}'
        return web.Response(body=body % (orjson.dumps(metadata), b",".join(objects[start:end])))

    async def _watch(self, request: web.BaseRequest, collection: _Collection) -> web.StreamResponse:
        since, watch = int(request.query["resourceVersion"]), asyncio.Queue[bytes]()
        watch.put_nowait(b"".join(line for version, line in collection.history if version > since))
        collection.watches[:] = [watch]  # There is one manager, so any other watch is dead.
        stream = web.StreamResponse()
        with suppress(ConnectionError):
            await stream.prepare(request)
            while True:
                await stream.write(await watch.get())
        return stream


def _plural(kind: str) -> str:
    irregular = {"ClusterInfo": "clusterinfo", "RuntimeClass": "runtimeclasses"}
    return irregular.get(kind, f"{kind.lower()}s")


def _resource(kind: str) -> Json:
    return {"name": _plural(kind), "kind": kind, "namespaced": kind not in _CLUSTER_SCOPED}


def _json(obj: Json, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(obj), status=status, content_type="application/json")


def _refusal(code: int, reason: str, name: str) -> web.Response:
    return _json(
        {"kind": "Status", "code": code, "reason": reason, "details": {"name": name}}, code
    )
