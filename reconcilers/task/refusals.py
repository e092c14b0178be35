"""What it means for an attempt that the server refuses its object, or a dry run of that."""

from controller import Json
from controller.errors import AlreadyExists, ApiError, BadRequest, Forbidden, Invalid, NotFound
from reconcilers.jobs.injection import sample_pod
from reconcilers.jobs.owned import describe, exceeds_quota, is_transient
from reconcilers.task.executor import Executor
from reconcilers.task.phases import ErrorKind, Phase, State

QUOTA_RETRY_S = 5.0  # for a quota that the queue does not follow, such as one on a count of jobs
REFUSED = "RuntimeFailure"
"""The error code of an attempt whose object the server has forbidden."""
_TOO_LARGE = 413


def refusal(error: ApiError, obj: Json) -> Phase:
    """Raises the error itself if it calls for another try."""
    if isinstance(error, AlreadyExists):
        message = f"{describe(obj)} already exists and does not belong to this Task"
        return Phase.retryable("ResourceConflict", message, ErrorKind.SYSTEM)
    if isinstance(error, Forbidden) and not is_transient(error):
        if exceeds_quota(error):
            return Phase(State.WAITING_FOR_RESOURCES, str(error))
        return Phase.retryable(REFUSED, str(error))
    if isinstance(error, NotFound) and error.details.get("kind") == "namespaces":  # a remote one
        return Phase.permanent("NamespaceNotFound", f"{error}: create it on the remote cluster")
    if phase := _malformed(error):
        return phase
    raise error


async def dry_run_create(obj: Json, executor: Executor) -> Phase | None:
    """Ask the server whether the object and its pods are well formed, and create nothing.

    Otherwise a typo would show only after the wait in the queue, or only in an operator's log.
    """
    sets = (each for each in executor.plugin.pod_sets(obj) if each.template is not obj)
    pods = [sample_pod(each, obj["metadata"]["namespace"]) for each in sets]
    for each in (obj, *pods):
        try:
            await executor.client.create(each, dry_run=True, strict=True)
        except ApiError as error:
            if phase := _malformed(error):
                return phase
    return None


def _malformed(error: ApiError) -> Phase | None:
    if isinstance(error, BadRequest | Invalid):
        return Phase.permanent("BadTaskFormat", str(error))
    return Phase.permanent("EntityTooLarge", str(error)) if error.code == _TOO_LARGE else None
