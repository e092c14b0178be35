"""`moorage retry`: a new job from one that has finished."""

import re
from itertools import count

from controller import Json
from controller.errors import AlreadyExists, Error
from moorage._jobs.cluster import Cluster
from moorage._jobs.job import Job
from moorage._jobs.submission import written_metadata
from reconcilers.api.codes import RESOURCES_DELETED
from reconcilers.task import BadSpec, Task
from reconcilers.task.array.retry import spec_of_retry

_LONGEST_NAME = 63
_RETRY_OF = "moorage.dev/retry-of"


async def retry(cluster: Cluster, name: str) -> None:
    job = await cluster.find(name)
    try:
        spec = _spec(job)
    except (BadSpec, ValueError) as error:
        raise Error(f"cannot retry the {job}: {error}") from None
    stem = re.sub(r"-retry-[0-9]+$", "", job.name)
    for number in count(1):
        suffix = f"-retry-{number}"
        free = stem[: _LONGEST_NAME - len(suffix)].rstrip("-.") + suffix
        try:
            created = await cluster.client.create(_successor(job, free, spec))
        except AlreadyExists:
            continue
        print(f"{Job(created).reference} created")
        return


def _spec(job: Job) -> Json:
    if not job.finished:
        raise ValueError(f"it is {job.state}. Wait for it, or abort it")
    if job.is_task:
        return spec_of_retry(Task.model_validate(job.obj))
    remain = RESOURCES_DELETED not in job.conditions if job.succeeded else job.status.get("step")
    if remain:
        raise ValueError(
            "the objects that it wraps still exist, and new ones would need their names. "
            "Delete it, and submit its file again"
        )
    return job.spec


def _successor(job: Job, name: str, spec: Json) -> Json:
    metadata: Json = written_metadata(job.metadata) | {"name": name}
    metadata.pop("generateName", None)
    metadata["annotations"] = metadata.get("annotations", {}) | {_RETRY_OF: job.name}
    kind = job.kind
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec}
