"""Traces the API server's refusal of an object back to a line of the user's file.

The server reports a decoding error only as text, so the field is read from its message.
"""

import re
from functools import reduce
from operator import getitem
from typing import Any

from controller._yaml import KeyPath, dotted
from controller.errors import ApiError
from moorage._render.documents import Document

_UNKNOWN = r'unknown field "([^"]+)"'
_NOT_TEXT = r"cannot unmarshal (bool|number) into Go struct field \S*?(\w+) of type string"


def explain(document: Document, at: KeyPath, error: ApiError) -> str:
    """`at` is the part of the document from which the refused object was built."""
    inside = [path for path in document.origins if path[: len(at)] == at and path != at]
    if unknown := re.search(_UNKNOWN, str(error)):
        field = _path(unknown[1])
        alike = (path for path in inside if path[-1:] == field[-1:])
        if path := (*at, *field) if (*at, *field) in inside else next(alike, None):
            return document.mistake(path, "is not a field. Check its spelling and its indentation")
    if wrong := re.search(_NOT_TEXT, str(error)):
        types = (bool,) if wrong[1] == "bool" else (int, float)
        for path in inside:
            if wrong[2] in path[-2:] and type(value := _value(document, path)) in types:
                problem = f"is read as {str(value).lower()}, but should be text. Put it in quotes"
                return document.mistake(path, problem)
    field = _path((error.details.get("causes") or [{}])[0].get("field", ""))
    return f"{document.where((*at, *field))}: {f'{dotted(at)}: ' if at else ''}{error}"


def _path(text: str) -> KeyPath:
    return tuple(int(key) if key.isdecimal() else key for key in re.findall(r"[^.\[\]]+", text))


def _value(document: Document, path: KeyPath) -> Any:
    try:
        return reduce(getitem, path, document.obj)  # type: ignore[arg-type]
    except (LookupError, TypeError):  # The key came from a YAML anchor, and was then overridden.
        return None
