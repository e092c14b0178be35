"""`moorage retry` creates a new job from one that has finished."""

import re
from itertools import count

from controller import Json
from controller.errors import AlreadyExists, Error
from moorage._jobs.cluster import ClusterAccess
from moorage._jobs.job import JobView
from moorage._jobs.kinds import view_of
from moorage._jobs.submission import user_metadata

_LONGEST_NAME = 63
_RETRY_OF = "moorage.dev/retry-of"


async def retry(cluster: ClusterAccess, name: str) -> None:
    job = await cluster.find(name)
    try:
        if not job.summary.finished:
            raise ValueError(f"it is {job.summary.state}. Wait for it, or abort it")
        spec = job.retry_spec()
    except ValueError as error:
        raise Error(f"cannot retry the {job}: {error}") from None
    stem = re.sub(r"-retry-[0-9]+$", "", job.name)
    for number in count(1):
        suffix = f"-retry-{number}"
        new_name = stem[: _LONGEST_NAME - len(suffix)].rstrip("-.") + suffix
        try:
            created = await cluster.client.create(_successor(job, new_name, spec))
        except AlreadyExists:
            continue
        print(f"{view_of(created).reference} created")
        return


def _successor(job: JobView, name: str, spec: Json) -> Json:
    metadata: Json = user_metadata(job.metadata) | {"name": name}
    metadata.pop("generateName", None)
    metadata["annotations"] = metadata.get("annotations", {}) | {_RETRY_OF: job.name}
    kind = job.kind
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec}
