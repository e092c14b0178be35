"""What it means that the API server refuses to create an object. Pure."""

import re
from typing import NamedTuple

from controller.errors import (
    ApiError,
    BadRequest,
    Error,
    Forbidden,
    Invalid,
    NotFound,
    UnknownKind,
)
from reconcilers.admission import Wait
from reconcilers.api.codes import WaitReason
from reconcilers.api.job import BadSpec
from reconcilers.jobs.owned import exceeds_quota, is_transient

_TOO_LARGE = 413
LONGEST_QUOTE = 800  # characters of an error from the API server
_BY_POLICY = re.compile(
    r"admission webhook \S+ denied|ValidatingAdmissionPolicy|failed calling webhook"
)
_OUR_RIGHTS = "cannot create resource"  # a dispatcher that runs apart lacks the runner's rights
_SUBJECT = re.compile(r'^\S+ "[^"]*" is (forbidden|invalid): ')
# The server names each unknown field. An older KubeRay lacks this one, and works without it.
_ONLY_OPTIONAL = re.compile(r'strict decoding error: unknown field "[\w.]+\.authOptions"$')


class Malformed(BadSpec):
    """The API server can never accept it."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


class Obstacle(NamedTuple):
    reason: WaitReason
    cause: str
    permanent_code: str = ""
    is_quota: bool = False

    @property
    def is_permanent(self) -> bool:
        return bool(self.permanent_code)

    def or_raise(self) -> Wait:
        """What to tell a job that may wait for it to go. Otherwise raises `Malformed`."""
        if self.is_permanent:
            raise Malformed(self.cause, self.permanent_code)
        return Wait(self.reason, self.cause, "it goes on by itself once that changes")


def obstacle_of(error: Error | None, subject: str) -> Obstacle | None:
    """None unless the error says something about the object."""
    if isinstance(error, UnknownKind):
        return Obstacle(WaitReason.MISSING_CRD, f"cannot create {subject}: {error}")
    if not isinstance(error, ApiError) or _ONLY_OPTIONAL.search(said := str(error)):
        return None
    cause = f"cannot create {subject}: {_SUBJECT.sub('', said)[:LONGEST_QUOTE]}"
    lacks_namespace = isinstance(error, NotFound) and error.details.get("kind") == "namespaces"
    is_forbidden = isinstance(error, Forbidden) and not (is_transient(error) or _OUR_RIGHTS in said)
    if _BY_POLICY.search(said) or lacks_namespace or is_forbidden:
        return Obstacle(WaitReason.REFUSED, cause, is_quota=exceeds_quota(error))
    if isinstance(error, BadRequest | Invalid):
        return Obstacle(WaitReason.REFUSED, cause, "BadTaskFormat")
    if error.code == _TOO_LARGE:
        return Obstacle(WaitReason.REFUSED, cause, "EntityTooLarge")
    return None
