"""Lists all pods and keeps each as JSON, less its managedFields."""

import asyncio
import gc

import orjson
import uvloop

from benchmarks.floors.client import RawClient


async def main() -> None:
    print("loaded", flush=True)
    pods = {}
    async with RawClient() as client:
        async for page in client.pages("/api/v1/pods"):
            for pod in page["items"]:
                metadata = pod["metadata"]
                del metadata["managedFields"]
                pods[metadata["namespace"], metadata["name"]] = bytes(memoryview(orjson.dumps(pod)))
        print(len(pods), flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    gc.disable()
    uvloop.run(main())
