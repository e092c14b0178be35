"""The two forms of patch that need no schema."""

from typing import Any

from controller._objects.kinds import Json
from controller.testing._fake.refusals import refusal


def merge_patch(target: Any, patch: Any) -> Any:
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merge_patch(result.get(name), value)
    return result


def json_patch(target: Json, patch: list[Json]) -> Json:
    """RFC 6902."""
    import jsonpatch  # The import is late because few tests need it.

    try:
        result: Json = jsonpatch.apply_patch(target, patch)
    except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException) as error:
        name = target["metadata"]["name"]
        raise refusal("Invalid", f"cannot patch {target['kind']} {name}: {error}") from None
    return result
