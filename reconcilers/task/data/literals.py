"""The contents of inputs.pb, outputs.pb and error.pb. Import it only where a Task has data."""

import base64
import zlib
from collections.abc import Mapping
from datetime import UTC
from functools import lru_cache
from itertools import islice

import orjson
import ormsgpack
from flyteidl.core.errors_pb2 import ContainerError, ErrorDocument
from flyteidl.core.execution_pb2 import ExecutionError
from flyteidl.core.literals_pb2 import Literal, LiteralMap, Primitive
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError

from reconcilers.api.job import BadSpec
from reconcilers.task.data.store import LARGEST_FILE
from reconcilers.task.phases import ErrorKind, Phase, State

_LONGEST_VALUE, _LONGEST_VALUES = 4096, 16384  # characters in status: of one output, and of all
_MOST_VALUES = 64
_LONGEST_ERROR = 2000  # characters
_ELLIPSIS = "..."
_TRACEBACK = "Traceback (most recent call last):\n"


@lru_cache(maxsize=4)  # each member of an array unpacks the same text
def unpack(text: str) -> bytes:
    """Decodes a file that is embedded in a Task's spec. Raises ValueError."""
    try:
        data = base64.b64decode("".join(text.split()), validate=True)
        if data.startswith(b"\x1f\x8b"):  # gzip's magic number, which starts no protobuf message
            stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
            data = stream.decompress(data, LARGEST_FILE + 1)
            if len(data) <= LARGEST_FILE and not stream.eof:
                raise zlib.error
    except (ValueError, zlib.error):
        raise ValueError("is not a file in base64, plain or gzipped") from None
    if len(data) > LARGEST_FILE:
        raise ValueError(f"unpacks to over {LARGEST_FILE >> 20} MiB: pass bulk data as a file")
    return data


def parse(data: bytes) -> Mapping[str, Literal]:
    """Raises ValueError."""
    try:
        return dict(LiteralMap.FromString(data).literals)
    except DecodeError:
        raise ValueError("is not a LiteralMap, as flytekit writes it") from None


def to_python(literal: Literal, *, limit: int | None = None) -> object:
    """Gives a JSON value. A file or a table becomes its URI. `limit` truncates lists and maps."""
    match literal.WhichOneof("value"):
        case "collection":
            return [to_python(e, limit=limit) for e in islice(literal.collection.literals, limit)]
        case "map":
            entries = literal.map.literals
            return {key: to_python(entries[key], limit=limit) for key in sorted(entries)[:limit]}
        case "offloaded_metadata":
            return literal.offloaded_metadata.uri
    scalar = literal.scalar
    match kind := scalar.WhichOneof("value"):
        case "primitive":
            return _primitive(scalar.primitive)
        case "blob" | "schema" | "structured_dataset":
            return getattr(scalar, kind).uri
        case "union":
            return to_python(scalar.union.value, limit=limit)
        case "generic" | "error":
            return MessageToDict(getattr(scalar, kind))
        case "binary" if scalar.binary.tag == "msgpack":  # a dataclass, or an untyped dict
            return ormsgpack.unpackb(scalar.binary.value, option=ormsgpack.OPT_NON_STR_KEYS)
        case "binary":
            return base64.b64encode(scalar.binary.value).decode()
    return None


def _primitive(primitive: Primitive) -> object:
    match kind := primitive.WhichOneof("value"):
        case "datetime":
            return primitive.datetime.ToDatetime(UTC).isoformat().replace("+00:00", "Z")
        case "duration":
            return primitive.duration.ToJsonString()
    return getattr(primitive, kind) if kind else None


def input_word(inputs: Mapping[str, Literal], name: str) -> str:
    """The text that replaces `{{.inputs.<name>}}`. Raises `BadSpec`."""
    if name not in inputs:
        raise BadSpec(f"there is no such input. The inputs are: {', '.join(sorted(inputs))}")
    try:
        return _word(inputs[name])
    except (ValueError, OverflowError) as error:
        raise BadSpec(f"that input {error}") from None


def _word(literal: Literal) -> str:
    if literal.HasField("collection"):
        return f"[{','.join(map(_word, literal.collection.literals))}]"
    kind = literal.scalar.WhichOneof("value") or literal.WhichOneof("value")
    if kind == "union":
        return _word(literal.scalar.union.value)
    if kind not in ("primitive", "blob", "schema", "structured_dataset"):
        raise ValueError(f"is of the type {kind}, which cannot be written into a command")
    value = to_python(literal)
    return str(value).lower() if isinstance(value, bool) else str(value)


def previews(outputs: Mapping[str, Literal]) -> dict[str, str]:
    """Each output as JSON for the Task's status, truncated so that together they stay small."""
    names = sorted(outputs)[:_MOST_VALUES]
    limit = min(_LONGEST_VALUE, _LONGEST_VALUES // max(len(names), 1))
    return {name[:253]: _preview(outputs[name], limit) for name in names}


def _preview(literal: Literal, limit: int) -> str:
    try:
        value = to_python(literal, limit=limit)
        text = orjson.dumps(value, default=repr, option=orjson.OPT_NON_STR_KEYS).decode()
    except (ValueError, TypeError, OverflowError):  # for example, a year past 9999
        return _ELLIPSIS
    return text if len(text) <= limit else text[: limit - len(_ELLIPSIS)] + _ELLIPSIS


def error_of(data: bytes) -> Phase:
    """Raises ValueError."""
    try:
        error = ErrorDocument.FromString(data).error
    except DecodeError:
        raise ValueError("is not an ErrorDocument, as flytekit writes it") from None
    kind = ErrorKind.SYSTEM if error.origin == ExecutionError.SYSTEM else ErrorKind.USER
    fail = Phase.retryable if error.kind == ContainerError.RECOVERABLE else Phase.permanent
    return fail(error.code or "UnknownError", _exception_first(error.message), kind)


def _exception_first(message: str) -> str:
    """flytekit puts the exception's message after the traceback, where truncation would lose it."""
    traceback, found, words = message.rpartition("\nMessage:\n")
    if not found or _TRACEBACK not in traceback:
        return message[:_LONGEST_ERROR]
    words = words.strip()[: _LONGEST_ERROR // 2]
    frames = traceback.partition(_TRACEBACK)[2].rstrip()[-_LONGEST_ERROR // 2 :]
    return f"{words}\n\n{_TRACEBACK}{frames}"


def error_file(phase: Phase) -> bytes:
    failure, permanent = phase.cause, phase.state is State.PERMANENT_FAILURE
    error = ContainerError(
        code=failure.code,
        message=failure.message,
        kind=ContainerError.NON_RECOVERABLE if permanent else ContainerError.RECOVERABLE,
        origin=ExecutionError.SYSTEM if failure.kind == ErrorKind.SYSTEM else ExecutionError.USER,
    )
    return ErrorDocument(error=error).SerializeToString()
