"""examples/greeter.py in kopf. Unlike ours, it neither watches nor repairs its ConfigMaps.

An event handler is kopf's cheapest: on.create would also write an annotation to each object.
"""

import kopf

from benchmarks.floors.client import APPLY, CONFIG_MAPS, RawClient, owned_by
from benchmarks.peers.tuned import serve


@kopf.on.startup()
async def connect(memo: kopf.Memo, **_: object) -> None:
    memo.client = RawClient()


@kopf.on.event("example.com", "v1", "greetings")
async def greet(body: kopf.Body, patch: kopf.Patch, memo: kopf.Memo, **_: object) -> None:
    if "status" not in body:
        name = f"{body['metadata']['name']}-text"
        child = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name, "ownerReferences": owned_by(dict(body))},
            "data": {"text": body["spec"]["message"]},
        }
        path = f"{CONFIG_MAPS}/{name}?fieldManager=greeter&force=true"
        await memo.client.send("PATCH", path, child, APPLY)
        patch.status["configMap"] = name


if __name__ == "__main__":
    serve()
