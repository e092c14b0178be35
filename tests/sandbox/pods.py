"""Pods for the tests of the nodes."""

from controller import Kind
from controller.testing import eventually

POD = Kind("v1", "Pod")


def container(name="main", script=None, **fields):
    command = {"command": ["sh", "-c", script]} if script else {}
    return {"name": name, "image": "none", **command, **fields}


def pod(namespace, *containers, name="p", notes=None, **spec):
    annotations = {f"sandbox.moorage.dev/{key}": value for key, value in (notes or {}).items()}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "annotations": annotations},
        "spec": {
            "containers": list(containers) or [container()],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 30,
            **spec,
        },
    }


async def find(client, obj):
    metadata = obj["metadata"]
    kind = Kind(obj["apiVersion"], obj["kind"])
    return await client.find(kind, metadata["name"], namespace=metadata["namespace"])


async def status_when(client, obj, holds):
    async def check():
        status = (await find(client, obj))["status"]
        assert holds(status), status
        return status

    return await eventually(check)


async def in_phase(client, obj, phase):
    return await status_when(client, obj, lambda status: status["phase"] == phase)


async def gone(client, obj):
    async def check():
        return await find(client, obj) is None

    await eventually(check)


def terminated(status, index=0):
    return status["containerStatuses"][index]["state"]["terminated"]
