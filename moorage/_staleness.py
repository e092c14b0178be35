"""Compares an installed CRD with the one that this version would install.

A version number would not be enough, because the Task's schema also depends on the plugins.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from controller import Json

_FIELDS_NAMED = 3


class CrdDifference(NamedTuple):
    text: str
    fatal: bool
    """The CRD is older than the manager, and lacks fields that the manager must store."""
    is_wider: bool = False
    """The CRD has all of our fields and more. Installing again would keep them."""


def difference(ours: Json, installed: Json) -> CrdDifference | None:
    """A CRD that knows a status field which we do not is newer, as during a rolling update."""
    wanted, found = _schemas(ours), _schemas(installed)
    found = {version: schema for version, schema in found.items() if version in wanted}
    if wanted == found:
        return None
    name = ours["metadata"]["name"]
    our_fields, its_fields = _fields(wanted), _fields(found)
    missing, unknown = our_fields - its_fields, its_fields - our_fields
    if missing:
        fatal = _touches_state(missing) and not _touches_state(unknown)
        return CrdDifference(f"the CRD {name} is stale: it lacks {_listed(missing)}", fatal)
    if unknown:
        text = f"the CRD {name} has {_listed(unknown)}, which this manager does not know"
        return CrdDifference(text, fatal=False, is_wider=True)
    return CrdDifference(f"the CRD {name} is from another version", fatal=False)


def _listed(paths: set[tuple[str, ...]]) -> str:
    outermost = sorted(".".join(path) for path in paths if path[:-1] not in paths)
    listed = ", ".join(outermost[:_FIELDS_NAMED])
    if len(outermost) > _FIELDS_NAMED:
        listed += f" and {len(outermost) - _FIELDS_NAMED} more"
    return listed


def _schemas(crd: Json) -> dict[str, Json]:
    versions = crd["spec"]["versions"]
    return {each["name"]: _as_stored(each["schema"]["openAPIV3Schema"]) for each in versions}


def _as_stored(value: Any) -> Any:
    """The server drops an empty `properties` or `required`."""
    if not isinstance(value, dict):
        return value
    return {key: _as_stored(inner) for key, inner in value.items() if inner not in ({}, [])}


def _fields(schemas: dict[str, Json]) -> set[tuple[str, ...]]:
    return {path for schema in schemas.values() for path in _paths(schema, ())}


def _paths(schema: Json, at: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for name, field in schema.get("properties", {}).items():
        yield (*at, name)
        yield from _paths(field, (*at, name))
    for holder in ("items", "additionalProperties"):
        if isinstance(inner := schema.get(holder), dict):
            yield from _paths(inner, at)


def _touches_state(paths: set[tuple[str, ...]]) -> bool:
    """A QueueReport has neither spec nor status: the manager stores all of its fields."""
    return any(path[0] != "spec" for path in paths)
