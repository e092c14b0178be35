"""Tasks as users write them, and their attempts with no cluster."""

from controller import Kind
from controller.testing import eventually
from reconcilers.task import Task
from reconcilers.task.attempts import attempt_of
from reconcilers.task.settings import TaskSettings
from tests.batch.harness import POD, TASK

__all__ = ["TASK", "attempt", "in_phase", "pod_of", "task"]


def task(name, annotations=None, **spec):
    """The annotations reach its pods, and so can steer simulated ones."""
    if "podTemplate" not in spec:
        spec = {"container": {"image": "example/job", "command": ["work"]}, **spec}
    metadata = {"name": name, "annotations": dict(annotations or {})}
    return {"apiVersion": TASK.api_version, "kind": "Task", "metadata": metadata, "spec": spec}


def attempt(spec, plugin, *, settings=None, kind=None, base_template=None, **status):
    """Of the Task team/train. `status` takes wire names."""
    written = task("train", **spec)
    written["metadata"] |= {"namespace": "team", "uid": "uid"}
    served = plugin.kind.api_version.replace("*", plugin.default_version)
    return attempt_of(
        Task.model_validate(written | {"status": status}),
        plugin,
        kind or Kind(served, plugin.kind.name),
        TaskSettings.model_validate(settings or {}),
        base_template,
    )


async def in_phase(h, name, phase, **status):
    """Waits for the phase and for any other fields, and returns the status."""

    def matches(found):
        wanted = {"phase": phase, **status}
        return all(found.get("status", {}).get(key) == value for key, value in wanted.items())

    return (await h.until(name, matches, TASK))["status"]


async def pod_of(h, name, attempt=0):
    """The name of that attempt's pod, once it exists."""
    labels = {"moorage.dev/task": name, "moorage.dev/attempt": str(attempt)}
    (found,) = await eventually(lambda: h.admin.list(POD, namespace=h.namespace, labels=labels))
    return found["metadata"]["name"]
