"""A custom resource that accepts anything, in a group of the test's own."""

from controller import Kind
from controller.errors import UnknownKind
from controller.testing import eventually

CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition")
CONFIG_MAP = Kind("v1", "ConfigMap")


def definition(group):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": CRD.api_version,
        "kind": CRD.name,
        "metadata": {"name": f"widgetry.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgetry"},  # which no one could guess
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


async def install(client, group):
    kind = Kind(f"{group}/v1", "Widget")
    await client.apply(definition(group))

    async def served():
        try:
            return await client.list(kind, live=True) is not None
        except UnknownKind:
            return False

    await eventually(served)
    return kind


def make(kind, namespace, name="a", *, labels=None, **fields):
    metadata = {"name": name, "namespace": namespace} | ({"labels": labels} if labels else {})
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, **fields}


def names(objects):
    return [obj["metadata"]["name"] for obj in objects]


def marked_partial(obj):
    """As a cache with a transform gives it."""
    return obj | {"metadata": obj["metadata"] | {"moorage.dev/partial": True}}
