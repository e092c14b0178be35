"""The writes that Moorage makes for a one-pod AppWrapper, with the same bodies.

It tracks no capacity: a job that wants a GPU waits until the pod of another such job ends.
With --gpu-is-free, the first starts at once.
"""

import asyncio
import gc
import sys
import time
from collections import deque
from collections.abc import Awaitable
from hashlib import sha256

import uvloop

from benchmarks.floors.client import MERGE, PODS, WRAPPERS, Json, RawClient, owned_by

_WORKERS = 16  # Moorage's default
_FINALIZERS = [f"workload.codeflare.dev/finalizer_{role}" for role in ("dispatcher", "runner")]
_OWNER = "appwrapper.mcad.ibm.com"
_TO_CREATING = (
    ("Dispatcher", "Running", "dispatching"),
    ("Dispatcher", "Running", "accepting"),
    ("Runner", "Running", "creating"),
)


class MinimalController:
    def __init__(self, client: RawClient, tasks: asyncio.TaskGroup) -> None:
        self._client, self._tasks = client, tasks
        self._workers = asyncio.Semaphore(_WORKERS)
        self._started: dict[str, asyncio.Task[Json]] = {}
        self._waiting: deque[Json] = deque()

    async def follow_wrappers(self) -> None:
        async for page in self._client.pages(WRAPPERS):
            self._waiting += (w for w in page["items"] if w["status"]["state"] == "Pending")
        if "--gpu-is-free" in sys.argv:
            self._begin(self._waiting.popleft())
        async for wrapper in self._client.watch(WRAPPERS, page["metadata"]["resourceVersion"]):
            if "finalizers" not in wrapper["metadata"]:
                self._begin(wrapper)

    async def follow_pods(self) -> None:
        async for pod in self._client.follow(PODS):
            name = pod["metadata"]["name"]
            if pod["status"]["phase"] == "Succeeded" and name in self._started:
                if "nvidia.com/gpu" in pod["spec"]["containers"][0]["resources"]["requests"]:
                    self._begin(self._waiting.popleft())
                self._tasks.create_task(self._complete(self._started.pop(name)))

    def _begin(self, wrapper: Json) -> None:
        self._started[wrapper["metadata"]["name"]] = self._tasks.create_task(self._start(wrapper))

    async def _start(self, wrapper: Json) -> Json:
        async with self._workers:
            moves: tuple[tuple[str, str, str], ...] = _TO_CREATING
            if "finalizers" not in wrapper["metadata"]:
                wrapper = await self._patch(wrapper, "", {"metadata": {"finalizers": _FINALIZERS}})
                moves = (("Dispatcher", "Pending", ""), *moves)
            condition = {"type": "Pending", "status": "False", "lastTransitionTime": _now()}
            wrapper = await self._move(
                wrapper,
                *moves,
                restarts=0,
                attempt=1,
                dispatchTimestamp=_now(),
                conditions=[condition | {"reason": "Dispatched", "message": "admitted"}],
                resourcesDigest="0" * 16,
            )
            await self._client.send("POST", f"{PODS}?fieldManager=moorage", _pod(wrapper))
            return await self._move(wrapper, ("Runner", "Running", "created"), pending=1)

    async def _complete(self, started: Awaitable[Json]) -> None:
        wrapper = await started
        ended = {"kind": "Pod", "name": wrapper["metadata"]["name"], "outcome": "Succeeded"}
        counts = {"pending": None, "Succeeded": 1}
        async with self._workers:
            await self._move(
                wrapper, ("Runner", "Completed", ""), endedItems=[ended | {"pods": 1}], **counts
            )

    async def _move(self, wrapper: Json, *moves: tuple[str, str, str], **fields: object) -> Json:
        transitions = wrapper.get("status", {}).get("transitions", [])
        for role, state, step in moves:
            move = {"time": _now(), "controller": role, "state": state}
            transitions.append(move | {"step": step} if step else move)
        status = {
            "state": state,
            "step": step or None,
            "transitions": transitions,
            "transitionCount": len(transitions),
            "canrun": state == "Running",
            "queuejobstate": state,
        }
        return await self._patch(wrapper, "/status", {"metadata": {}, "status": status | fields})

    async def _patch(self, wrapper: Json, subresource: str, patch: Json) -> Json:
        patch["metadata"]["resourceVersion"] = wrapper["metadata"]["resourceVersion"]
        path = f"{WRAPPERS}/{wrapper['metadata']['name']}{subresource}?fieldManager=moorage"
        return await self._client.send("PATCH", path, patch, MERGE)


def _pod(wrapper: Json) -> Json:
    metadata = wrapper["metadata"]
    pod: Json = wrapper["spec"]["resources"]["GenericItems"][0]["generictemplate"]
    pod["metadata"]["ownerReferences"] = owned_by(wrapper)
    pod["metadata"]["labels"] = {
        _OWNER: metadata["name"],
        f"{_OWNER}/namespace": metadata["namespace"],
        "moorage.dev/run": f"{sha256(metadata['uid'].encode()).hexdigest()[:16]}-1",
        "moorage.dev/pod-set": "0",
    }
    return pod


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


async def main() -> None:
    async with RawClient() as client, asyncio.TaskGroup() as tasks:
        floor = MinimalController(client, tasks)
        tasks.create_task(floor.follow_wrappers())
        tasks.create_task(floor.follow_pods())


if __name__ == "__main__":
    gc.disable()
    uvloop.run(main())
