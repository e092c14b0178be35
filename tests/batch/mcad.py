"""Leaves a cluster as MCAD would have."""

from copy import deepcopy
from datetime import UTC, datetime

from reconcilers.workloads import is_pod_template, walk

BOTH = ["workload.codeflare.dev/finalizer_dispatcher", "workload.codeflare.dev/finalizer_runner"]


async def left_by_mcad(h, written, position, *, created=None, finalizers=BOTH, **status):
    """`created` is how many of its items exist; the default is all. Returns those."""
    name, now = written["metadata"]["name"], datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    stored = await h.create(
        written | {"metadata": written["metadata"] | {"finalizers": finalizers}}
    )
    state, _, step = position.partition("/")
    if state:
        transition = {"time": now, "controller": "Runner", "state": state}
        status = {"state": state, "restarts": 0, "transitionCount": 1, **status}
        if step:
            status["step"] = transition["step"] = step
        if state != "Pending" and step not in ("dispatching", "accepting"):
            status.setdefault("dispatchTimestamp", now)
        if step in ("deleting", "deleted"):
            status["requeueTimestamp"] = now
        status["transitions"] = [transition]
        await h.admin.patch(stored, {"status": status}, subresource="status")
    children = []
    for item in written["spec"]["resources"]["GenericItems"][:created]:
        child = deepcopy(item["generictemplate"])
        for template in filter(is_pod_template, walk(child)):
            template.setdefault("metadata", {}).setdefault("labels", {}).update(
                {"appwrapper.mcad.ibm.com": name, "appwrapper.mcad.ibm.com/namespace": h.namespace}
            )
        children.append(await h.create(child))
    return children
