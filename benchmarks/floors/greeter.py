"""The two applies of examples/greeter.py, its two watches, and its one worker."""

import asyncio
import gc

import uvloop

from benchmarks.floors.client import APPLY, CONFIG_MAPS, GREETINGS, Json, RawClient, owned_by

_AS_OURS = "?fieldManager=greeter&force=true"


async def greet(client: RawClient, greeting: Json) -> None:
    name, version = greeting["metadata"]["name"], greeting["metadata"]["resourceVersion"]
    child = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": f"{name}-text", "ownerReferences": owned_by(greeting)},
        "data": {"text": greeting["spec"]["message"]},
    }
    await client.send("PATCH", f"{CONFIG_MAPS}/{name}-text{_AS_OURS}", child, APPLY)
    status = {
        "apiVersion": greeting["apiVersion"],
        "kind": greeting["kind"],
        "metadata": {"name": name, "resourceVersion": version},
        "status": {"configMap": f"{name}-text"},
    }
    await client.send("PATCH", f"{GREETINGS}/{name}/status{_AS_OURS}", status, APPLY)


async def main() -> None:
    queue: asyncio.Queue[Json] = asyncio.Queue()

    async def follow(path: str) -> None:
        async for obj in client.follow(path):
            if path == GREETINGS and "status" not in obj:
                queue.put_nowait(obj)

    async with RawClient() as client, asyncio.TaskGroup() as tasks:
        tasks.create_task(follow(GREETINGS))
        tasks.create_task(follow(CONFIG_MAPS))
        while True:
            await greet(client, await queue.get())


if __name__ == "__main__":
    gc.disable()
    uvloop.run(main())
