"""`moorage retry`: a new Task from one that has finished."""

import re
from itertools import count

from controller import Client, Connection, Json
from controller.errors import AlreadyExists, Error
from reconcilers.task import BadSpec, Task
from reconcilers.task.array.retry import spec_of_retry

_LONGEST_NAME = 63
_RETRY_OF = "moorage.dev/retry-of"


async def retry(connection: Connection, name: str, namespace: str | None) -> str:
    """Returns the new Task's name."""
    async with Client(connection, name="moorage") as client:
        try:
            task = await client.get(Task, name, namespace=namespace or client.namespace)
            if not task.finished:
                raise ValueError(f"it is {task.status.phase or 'new'}. Wait for it, or abort it")
            spec = spec_of_retry(task)
        except (BadSpec, ValueError) as error:
            raise Error(f"cannot retry the Task {name}: {error}") from None
        stem, numbers = re.sub(r"-retry-[0-9]+$", "", name), count(1)
        while True:
            suffix = f"-retry-{next(numbers)}"
            free = stem[: _LONGEST_NAME - len(suffix)].rstrip("-.") + suffix
            try:
                await client.create(_successor(task, free, spec))
            except AlreadyExists:
                continue
            return free


def _successor(task: Task, name: str, spec: Json) -> Json:
    annotations = {
        key: value
        for key, value in task.metadata.annotations.items()
        if not key.startswith("kubectl.kubernetes.io/")
    }
    metadata = {
        "name": name,
        "namespace": task.metadata.namespace,
        "labels": task.metadata.labels,
        "annotations": annotations | {_RETRY_OF: task.metadata.name},
    }
    return {"apiVersion": task.api_version, "kind": task.kind, "metadata": metadata, "spec": spec}
