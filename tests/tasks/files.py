"""Flyte's files, as a program would write them."""

import base64

from flyteidl.core.errors_pb2 import ContainerError, ErrorDocument
from flyteidl.core.literals_pb2 import LiteralMap
from google.protobuf.json_format import ParseDict

_FIELDS = {int: "integer", float: "floatValue", str: "stringValue", bool: "boolean"}


def literal(value):
    """A mapping is taken to be a literal already."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        return {"collection": {"literals": [literal(each) for each in value]}}
    return {"scalar": {"primitive": {_FIELDS[type(value)]: value}}}


def values(**named):
    written = {"literals": {name: literal(value) for name, value in named.items()}}
    return ParseDict(written, LiteralMap()).SerializeToString()


def inline(data):
    return base64.b64encode(data).decode()


def error(message, *, kind="NON_RECOVERABLE", origin="USER"):
    inner = ContainerError(code=f"{origin}:Own", message=message, kind=kind, origin=origin)
    return ErrorDocument(error=inner).SerializeToString()
