"""The library's errors. Each message names the object, the cause and any known fix."""

from typing import Any

import orjson

__all__ = [
    "AlreadyExists",
    "ApiError",
    "BadRequest",
    "ConfigError",
    "Conflict",
    "DecodeError",
    "Error",
    "Expired",
    "Forbidden",
    "Invalid",
    "LeadershipLost",
    "NotFound",
    "NotWatched",
    "OwnershipError",
    "ServerError",
    "StartupError",
    "StreamError",
    "TerminalError",
    "TooManyRequests",
    "TransportError",
    "Unauthorized",
    "UnknownKind",
]


class Error(Exception):
    """The base of all our errors. Its text can be shown without a traceback."""


class ConfigError(Error):
    """The kubeconfig, the credentials or an option cannot be used."""


class StartupError(Error):
    """The manager could not start: a port is in use, or a cache did not fill."""


class LeadershipLost(Error):
    """Another replica may be the leader by now. The manager stops, and refuses every write."""


class TerminalError(Error):
    """Raise this from a reconciler when retrying cannot help. The next event tries again."""


class TransportError(Error):
    """No complete answer arrived. A write may or may not have happened."""


class StreamError(Error):
    """A command could not run in a pod or failed there, or a pod's port could not be reached."""


class UnknownKind(Error):
    """The server does not serve this kind."""


class NotWatched(Error):
    """The cache does not hold what was asked for, or has several informers that could answer."""


class DecodeError(Error):
    """An object exists, but does not fit its model or is nested too deeply to be read."""


class OwnershipError(Error):
    """An owner reference cannot be set, or a write would take what belongs to someone else."""


class ApiError(Error):
    """The server refused a request. The text is the server's own."""

    def __init__(
        self,
        message: str,
        *,
        code: int,
        reason: str = "",
        details: dict[str, Any] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason
        self.details = details or {}
        self.retry_after = retry_after
        """Seconds that the server asked us to wait."""


class BadRequest(ApiError):
    """400: the request or its body cannot be parsed."""


class Unauthorized(ApiError):
    """401: the credentials were refused, also after a refresh."""


class Forbidden(ApiError):
    """403: RBAC, a quota or an admission plugin refused the request."""


class NotFound(ApiError):
    """404, or absent from the cache."""


class Conflict(ApiError):
    """409: the object changed since it was read, or a precondition failed."""


class AlreadyExists(ApiError):
    """409: the name is taken."""


class Expired(ApiError):
    """410: the resource version or continue token is too old."""


class Invalid(ApiError):
    """422: the object failed validation."""


class TooManyRequests(ApiError):
    """429: the server is shedding load."""


class ServerError(ApiError):
    """5xx. A write may or may not have happened."""


_BY_CODE: dict[int, type[ApiError]] = {
    400: BadRequest,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Expired,
    422: Invalid,
    429: TooManyRequests,
}
_BY_REASON: dict[str, type[ApiError]] = {
    "AlreadyExists": AlreadyExists,
    "Expired": Expired,
    "Gone": Expired,
}
# An error quotes this much of a body that is not a Status, such as a proxy's error page.
_QUOTED_BYTES = 500


def _from_status(status: dict[str, Any], retry_after: float | None = None) -> ApiError:
    code, reason = status.get("code") or 500, status.get("reason") or ""
    details = status.get("details") or {}
    error = _BY_CODE.get(code, ServerError if code >= 500 else ApiError)
    return _BY_REASON.get(reason, error)(
        status.get("message") or f"the server answered {code} {reason}".strip(),
        code=code,
        reason=reason,
        details=details,
        retry_after=details.get("retryAfterSeconds") if retry_after is None else retry_after,
    )


def _from_response(code: int, body: bytes, retry_after: float | None = None) -> ApiError:
    try:
        status = orjson.loads(body)
    except orjson.JSONDecodeError:
        status = None
    if not isinstance(status, dict) or status.get("kind") != "Status":
        text = " ".join(body[:_QUOTED_BYTES].decode(errors="replace").split())
        status = {"message": f"the server answered {code}: {text}" if text else ""}
    return _from_status({**status, "code": code}, retry_after)
