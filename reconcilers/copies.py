"""Copies of objects that are plain JSON."""

import orjson

from controller import Json


def json_copy(obj: Json) -> Json:
    """Unlike `deepcopy`, it makes two parts of one that occurs twice, and it is much faster."""
    copy: Json = orjson.loads(orjson.dumps(obj))
    return copy
