"""The manager's one informer of Tasks. It leaves out the parameters of sweeps.

Each reconcile decodes its Task from the cache, so with them it would cost as much as the sweep is
long. They cannot be changed, so it is enough to read them once.
"""

from controller import Client, Informer, Json, Manager
from controller.errors import Conflict
from reconcilers.api.sweep import FIELDS
from reconcilers.api.task import Task


def watch_tasks(manager: Manager) -> Informer:
    return manager.watch(Task, transform=_without_parameters)


async def with_parameters(array: Task, client: Client) -> Task:
    """Only a sweep, which has no `size`, costs a request."""
    if "size" in (array.spec.model_extra or {})["array"]:
        return array
    stored = await client.find(Task, array.key, live=True)
    if stored is None or stored.metadata.uid != array.metadata.uid:
        raise Conflict(f"the Task {array.key} has been deleted", code=409)
    return stored


def _without_parameters(task: Json) -> Json:
    match task:
        case {"spec": {"array": dict(block)}}:
            kept = {field: value for field, value in block.items() if field not in FIELDS}
            return task | {"spec": task["spec"] | {"array": kept}}
    return task
