"""`moorage retry` creates a new job from one that has finished."""

import re
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from controller import Json
from controller.errors import AlreadyExists, Error
from mappers.labels import ABORT, RETRY_OF_UID, SUSPENDED
from moorage import _code
from moorage._copies import user_metadata
from moorage._jobs.cluster import ClusterAccess, jobs_among
from moorage._jobs.job import JobView
from moorage._jobs.kinds import view_of
from moorage._jobs.parameters import rerun_notes
from reconcilers.api.summary import TASK

_LONGEST_NAME = 63
_RETRY_OF = "moorage.dev/retry-of"


class Retry(NamedTuple):
    job: JobView
    notes: list[str]
    """What the user should be told besides the new job's name."""


async def create_retry(cluster: ClusterAccess, job: JobView) -> Retry:
    try:
        if not job.summary.finished:
            raise ValueError(f"it is {job.summary.state}. Wait for it, or abort it")
        spec = job.retry_spec()
        if job.kind == TASK and "after" in spec:
            spec["after"] = [await _step_to_follow(cluster, job, name) for name in spec["after"]]
    except ValueError as error:
        raise Error(f"cannot retry the {job}: {error}") from None
    created = await _create_successor(cluster, job, spec)
    if _code.is_pending(created):
        try:
            created = await _code.inherit(cluster.client, created, job.obj)
        except Error as error:
            await cluster.client.delete(created, missing_ok=True)
            raise Error(f"cannot retry the {job}: {error}") from None
    successor = view_of(created)
    return Retry(successor, rerun_notes(successor))


async def _step_to_follow(cluster: ClusterAccess, job: JobView, name: str) -> str:
    """In place of a step that has failed, its retry. Raises `ValueError` if it needs one."""
    found = await cluster.client.find(TASK, name, namespace=job.namespace)
    if found is None or _may_succeed(step := view_of(found)):
        return name
    if retry := next(filter(_may_succeed, await _retries_of(cluster, step)), None):
        return retry.name
    raise ValueError(f"it comes after the {step}, which is {step.summary.state}. Retry that first")


def _may_succeed(job: JobView) -> bool:
    return job.summary.succeeded or not job.summary.finished


async def _create_successor(cluster: ClusterAccess, job: JobView, spec: Json) -> Json:
    stem = re.sub(r"-retry-[0-9]+$", "", job.name)
    for number in count(1):
        if other := await _unfinished_retry(cluster, job):  # It may just have taken our name.
            if _code.is_pending(other.obj) and other.spec == spec:  # That retry was interrupted.
                return other.obj
            raise Error(
                f"cannot retry the {job}: its retry {other.name} is {other.summary.state}. "
                "Wait for that, or abort it"
            )
        suffix = f"-retry-{number}"
        new_name = stem[: _LONGEST_NAME - len(suffix)].rstrip("-.") + suffix
        with suppress(AlreadyExists):
            return await cluster.client.create(_successor(job, new_name, spec))
    raise AssertionError("there is always another number to try")


async def _unfinished_retry(cluster: ClusterAccess, job: JobView) -> JobView | None:
    """Two retries that descend from one job would do the same work at once."""
    retries = await _retries_of(cluster, job)
    return next((each for each in retries if not each.summary.finished), None)


async def _retries_of(cluster: ClusterAccess, job: JobView) -> list[JobView]:
    family = {RETRY_OF_UID: _first_uid(job)}
    return jobs_among(await cluster.client.list(job.kind, namespace=job.namespace, labels=family))


def _first_uid(job: JobView) -> str:
    return str(job.metadata.get("labels", {}).get(RETRY_OF_UID) or job.metadata["uid"])


def _successor(job: JobView, name: str, spec: Json) -> Json:
    metadata: Json = user_metadata(job.retry_metadata()) | {"name": name}
    metadata.pop("generateName", None)
    kept = {k: v for k, v in metadata.get("annotations", {}).items() if k not in (ABORT, SUSPENDED)}
    metadata["annotations"] = kept | {_RETRY_OF: job.name}
    metadata["labels"] = metadata.get("labels", {}) | {RETRY_OF_UID: _first_uid(job)}
    return {key: job.obj[key] for key in ("apiVersion", "kind")} | {
        "metadata": metadata,
        "spec": spec,
    }
