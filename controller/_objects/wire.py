"""Parses and packs objects so that no single one can spoil the list or watch that carries it.

Where a schema preserves unknown fields, anyone may store JSON that is nested 10,000 deep. orjson
parses 1024 levels and writes 255. An object beyond that is cut short and marked: handlers still
see its upper levels, but it is never given to a reader or written back. All of this happens only
after orjson has refused.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import orjson

from controller._objects.kinds import Json

INCOMPLETE = "moorage.dev/incomplete"
"""The top-level key that marks an object of which parts are missing."""
PARTIAL = "moorage.dev/partial"
"""The key in `metadata` that marks an object of which the cache was told to keep only a part."""

_MARKED = b'{"%s":' % INCOMPLETE.encode()
# This exceeds what orjson can write, so that `pack` notices whatever `parse` has cut.
_PARSED_LEVELS = 300
# These levels hold all that a handler looks at, and are few enough to recurse over.
_KEPT_LEVELS = 32
_UP_TO_BRACKET = rb'(?s)(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+(?:([\[{])|[\]}])'


def parse(data: bytes) -> Any:
    """Raises ValueError if it is not JSON. Any object in the result must still pass `pack`."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        # Unlike orjson, json also takes the lone surrogates that a raw field can hold.
        return json.loads(_shallow(data).decode(errors="replace"))


class _RawList(msgspec.Struct):
    metadata: Json
    items: list[msgspec.Raw] | None = None


def parse_page(data: bytes) -> tuple[Json, Iterator[Json]]:
    """The metadata of a list, and its items. Raises ValueError if it is no list.

    Each item is parsed when its turn comes. Parsed at once, a page of pods would take six times
    its size in memory, and hold the event loop for as long as that takes.
    """
    try:
        page = msgspec.json.decode(data, type=_RawList)
    except (ValueError, RecursionError):
        whole = parse(data)
        if not (isinstance(whole, dict) and isinstance(whole.get("metadata"), dict)):
            raise ValueError("it has no metadata") from None
        return whole["metadata"], iter(whole.get("items") or ())
    return page.metadata, (parse(bytes(item)) for item in page.items or ())


def pack(obj: Json) -> bytes:
    """Serialize an object. If that fails, the object is first truncated and marked, in place."""
    try:
        return orjson.dumps(obj)
    except orjson.JSONEncodeError:
        kept = _writable(obj, _KEPT_LEVELS)
    obj.clear()
    obj.update({INCOMPLETE: True} | kept)
    return orjson.dumps(obj)


def is_incomplete(packed: bytes) -> bool:
    return packed.startswith(_MARKED)


def _shallow(data: bytes) -> bytes:
    """The same JSON with null for whatever lies too deep, in one pass and with no recursion."""
    kept, keep_from, position, depth = [], 0, 0, 0
    pattern = re.compile(_UP_TO_BRACKET)
    while match := pattern.match(data, position):
        position = match.end()
        if match[1]:
            depth += 1
            if depth == _PARSED_LEVELS + 1:
                kept.append(data[keep_from : position - 1])
        else:
            depth -= 1
            if depth == _PARSED_LEVELS:
                keep_from = position
            elif depth < 0:
                break
    if depth:
        raise ValueError("the brackets in the JSON do not match")
    return b"null".join([*kept, data[keep_from:]])


def _writable(value: Any, levels: int) -> Any:
    if not isinstance(value, dict | list):
        return value if _can_write(value) else None
    if not levels:
        return None
    if isinstance(value, list):
        return [_writable(item, levels - 1) for item in value]
    named = (name for name in value if type(name) is str and _can_write(name))
    return {name: _writable(value[name], levels - 1) for name in named}


def _can_write(value: object) -> bool:
    try:
        orjson.dumps(value)
    except orjson.JSONEncodeError:
        return False
    return True
