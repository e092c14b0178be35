"""The fake's errors: those that the server would give, and those for what it cannot simulate."""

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
    """The error for what the fake cannot do. A reconciler that catches `Error` lets it pass."""
    return NotImplementedError(f"the fake client cannot do {what}: test this against a Sandbox")
