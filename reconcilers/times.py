"""Times as seconds since the epoch. A user's int64 of seconds would overflow a `datetime`."""

from datetime import datetime

from controller import Json


def seconds(time: datetime | str | None) -> float:
    """0 for a time that is absent, or that Go accepts and Python does not, such as the year 0."""
    try:
        time = datetime.fromisoformat(time) if isinstance(time, str) else time
    except ValueError:
        return 0.0
    return time.timestamp() if time else 0.0


def created_at(obj: Json) -> float:
    return seconds(obj["metadata"].get("creationTimestamp"))


def earliest(*times: float | None) -> float | None:
    return min(filter(None, times), default=None)
