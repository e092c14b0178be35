"""A gate of the test's own, which holds a pod between its pin and its binding."""

from controller.testing import eventually
from tests.batch.harness import POD

HELD = {"schedulingGates": [{"name": "example.com/held"}]}


def planned_node(pod):
    return pod["metadata"].get("annotations", {}).get("moorage.dev/planned-node")


def pin_of(pod):
    """The node that every term of its required affinity names, if any."""
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    fields = [term.get("matchFields") for term in terms.get("nodeSelectorTerms", ())]
    return fields[0][-1]["values"][0] if fields and all(fields) else None


async def held_pod(h):
    async def find():
        pods = await h.list(POD)
        return [p for p in pods if p["spec"].get("schedulingGates") == HELD["schedulingGates"]]

    (pod,) = await eventually(find)
    return pod


async def release(h, pod):
    await h.admin.patch(pod, {"spec": {"schedulingGates": None}})


async def bound(h, count, **labels):
    """Waits until exactly so many pods have a node, and returns them."""

    async def find():
        pods = await h.admin.list(POD, namespace=h.namespace, labels=labels)
        found = [pod for pod in pods if pod["spec"].get("nodeName")]
        assert len(found) == count
        return found

    return await eventually(find)


def nodes_of(pods):
    return sorted(pod["spec"]["nodeName"] for pod in pods)
