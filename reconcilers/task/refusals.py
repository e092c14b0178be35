"""What it means for an attempt that the server refuses its object, although its check passed."""

from controller import Json
from controller.errors import AlreadyExists, ApiError, Forbidden, NotFound
from reconcilers.jobs.obstacles import obstacle_of
from reconcilers.jobs.owned import describe, is_transient
from reconcilers.task.phases import ErrorKind, Phase, State

QUOTA_RETRY_S = 5.0  # for the server's count of a quota to catch up with the pods that have ended


def refusal(error: ApiError, obj: Json) -> Phase:
    """Raises the error itself if it calls for another try."""
    if isinstance(error, AlreadyExists):
        message = f"{describe(obj)} already exists and does not belong to this Task"
        return Phase.retryable("ResourceConflict", message, ErrorKind.SYSTEM)
    if isinstance(error, NotFound) and error.details.get("kind") == "namespaces":  # a remote one
        return Phase.permanent("NamespaceNotFound", f"{error}: create it on the remote cluster")
    obstacle = obstacle_of(error, describe(obj))
    if is_transient(error) or not (obstacle or isinstance(error, Forbidden)):
        raise error
    if obstacle and obstacle.is_permanent:
        return Phase.permanent(obstacle.permanent_code, str(error))
    if obstacle and obstacle.is_quota:
        return Phase(State.WAITING_FOR_RESOURCES, str(error))
    return Phase.retryable("RuntimeFailure", str(error))
