"""The ConfigMaps and Services that come with a file's jobs. One that exists is never changed."""

from typing import Any

from controller import Json
from controller.errors import Error
from moorage._jobs.job import reference_of
from moorage._jobs.submission import Submission

_CONFIG_MAP_CONTENT = "data", "binaryData"


def check_unchanged(companion: Submission, found: Json) -> None:
    """Raises `Error` if the stored object differs from the file's, because others may use it."""
    if _has_same_content(found, companion.obj):
        return
    document, namespace = companion.document, found["metadata"]["namespace"]
    raise Error(
        f"{document.where(('metadata', 'name'))}: {document.title} already exists with other "
        "content, and other jobs may use it. Rename it in the file, or run "
        f"`kubectl delete {reference_of(found)} -n {namespace}`"
    )


def _has_same_content(found: Json, wanted: Json) -> bool:
    same_data = all(
        (found.get(key) or {}) == (wanted.get(key) or {}) for key in _CONFIG_MAP_CONTENT
    )
    match wanted.get("spec"), found.get("spec"):
        case {"selector": ours}, {"selector": theirs} if ours != theirs:
            return False  # With one more label, it would select fewer pods.
    return same_data and _contains(found.get("spec"), wanted.get("spec"))


def _contains(stored: Any, written: Any) -> bool:
    """The server adds defaults, so a stored object has more fields than its file."""
    if isinstance(written, dict) and isinstance(stored, dict):
        return all(_contains(stored.get(key), value) for key, value in written.items())
    if isinstance(written, list) and isinstance(stored, list):
        return len(stored) == len(written) and all(map(_contains, stored, written))
    return written is None or stored == written or not (stored or written)
