"""Field ownership, and how a server-side apply changes it. All functions here are pure."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import orjson

from controller._objects.kinds import Json
from controller.testing._fake.catalog import ServedKind
from controller.testing._fake.refusals import refusal, unsupported

_MANAGED_METADATA = ("labels", "annotations", "finalizers", "ownerReferences")


class FieldManager(NamedTuple):
    """A field manager. As on the server, a name's applies and its other writes count separately."""

    name: str
    applies: bool = False
    subresource: str = ""


class _ListItemKey(str):
    """In a path, an entry of a list that is merged by key, spelt as in `managedFields`."""


FieldPath: TypeAlias = tuple[str, ...]
FieldOwners: TypeAlias = Mapping[FieldManager, frozenset[FieldPath]]


def after_update(
    served: ServedKind, old: Json, new: Json, owners: FieldOwners, writer: FieldManager
) -> FieldOwners:
    """The owners after an update, whose writer takes over each field that it changes."""
    before, after = _fields(served, old), _fields(served, new)
    changed = {path for path in before | after if before.get(path) != after.get(path)}
    result = {each: paths - changed for each, paths in owners.items()}
    result[writer] = result.get(writer, frozenset()) | (changed & after.keys())
    return {each: paths for each, paths in result.items() if paths}


def apply(
    served: ServedKind,
    old: Json,
    intent: Json,
    owners: FieldOwners,
    writer: FieldManager,
    *,
    force: bool,
) -> tuple[Json, FieldOwners]:
    before, sent = _fields(served, old), _fields(served, intent)
    changed = {path for path, value in sent.items() if before.get(path, value) != value}
    others = {each: paths for each, paths in owners.items() if each != writer}
    for other, paths in others.items():
        for path in sorted(paths & changed):
            where = f".{'.'.join(path)} of {served.kind.name} {old['metadata']['name']}"
            if served.built_in and _holds_objects(before[path]):
                # The server merges some of these by a key, which only its own schema names.
                raise unsupported(f"an apply to the list {where}, which {other.name!r} wrote")
            if not force:
                error = refusal("Conflict", f'Apply failed: conflict with "{other.name}": {where}')
                error.details["causes"] = [{"reason": "FieldManagerConflict", "field": where}]
                raise error
    dropped = owners.get(writer, frozenset()).difference(sent, *others.values())
    kept = {path: value for path, value in before.items() if path not in dropped}
    new = _assemble(kept | sent)
    new["metadata"] = {
        name: value for name, value in old["metadata"].items() if name not in _MANAGED_METADATA
    } | new.get("metadata", {})
    result = {each: paths - changed for each, paths in others.items()} | {writer: frozenset(sent)}
    return new, {each: paths for each, paths in result.items() if paths}


def managed_fields(owners: FieldOwners) -> Iterator[Json]:
    """The owners in the form of `metadata.managedFields`."""
    for writer, paths in owners.items():
        fields: Json = {}
        for path in paths:
            node = fields
            for name in path:
                node = node.setdefault(name if isinstance(name, _ListItemKey) else f"f:{name}", {})
        yield {
            "manager": writer.name,
            "operation": "Apply" if writer.applies else "Update",
            "subresource": writer.subresource,
            "fieldsV1": fields,
        }


def _holds_objects(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _fields(served: ServedKind, obj: Json) -> dict[FieldPath, Any]:
    metadata = {k: v for k, v in obj.get("metadata", {}).items() if k in _MANAGED_METADATA and v}
    content = {k: v for k, v in obj.items() if k not in ("apiVersion", "kind", "metadata")}
    content |= {"metadata": metadata} if metadata else {}
    return dict(_leaves(served, content, ())) if content else {}


def _leaves(served: ServedKind, value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    if value and isinstance(value, dict):
        for name, child in value.items():
            yield from _leaves(served, child, (*path, name))
    elif value and isinstance(value, list) and (keys := served.list_keys(path)) is not None:
        for item in value:
            prefix, identity = ("k", {key: item.get(key) for key in keys}) if keys else ("v", item)
            yield (*path, _ListItemKey(f"{prefix}:{orjson.dumps(identity).decode()}")), item
    else:
        yield path, value


class _Branch(dict[str, Any]):
    """A dict that is being assembled from paths, as opposed to a leaf value that is a dict."""


def _assemble(leaves: Mapping[FieldPath, Any]) -> Json:
    root = _Branch()
    for (*parents, last), value in leaves.items():
        node = root
        for name in parents:
            if not isinstance(node.get(name), _Branch):
                node[name] = _Branch()
            node = node[name]
        if value not in ({}, []) or not isinstance(node.get(last), _Branch):
            node[last] = value
    assembled: Json = _plain(root)
    return assembled


def _plain(node: Any) -> Any:
    if not isinstance(node, _Branch):
        return node
    if any(isinstance(name, _ListItemKey) for name in node):
        return list(node.values())
    return {name: _plain(child) for name, child in node.items()}
