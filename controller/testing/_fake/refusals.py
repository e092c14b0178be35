"""The fake's two ways to say no: as the server would, or because it cannot tell what that does."""

from controller.errors import ApiError, _from_status

_CODES = {
    "BadRequest": 400,
    "NotFound": 404,
    "AlreadyExists": 409,
    "Conflict": 409,
    "Invalid": 422,
    "InternalError": 500,
}


def refusal(reason: str, message: str, name: str = "") -> ApiError:
    status = {"code": _CODES[reason], "reason": reason, "message": message}
    return _from_status(status | {"details": {"name": name} if name else {}})


def unsupported(what: str) -> NotImplementedError:
    """Not one of our errors, so that a reconciler which handles those does not hide it."""
    return NotImplementedError(f"the fake client cannot do {what}: test this against a Sandbox")
