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
from flyteidl.core.literals_pb2 import Literal, LiteralMap, Primitive, Scalar
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError

from reconcilers.task.phases import ErrorKind, Phase, State

LARGEST_FILE = 10 * 2**20  # bytes, as in Flyte. Bulk data goes by reference
_LONGEST_VALUE, _LONGEST_VALUES = 4096, 16384  # characters in status: of one output, and of all
_MOST_VALUES = 64
_LONGEST_ERROR = 2000  # characters
_CUT = "..."
_TRACEBACK = "Traceback (most recent call last):\n"


@lru_cache(maxsize=4)  # each member of an array asks for the same
def unpack(text: str) -> bytes:
    """The bytes of a file that is written into a Task. Raises ValueError."""
    try:
        data = base64.b64decode("".join(text.split()), validate=True)
        if data.startswith(b"\x1f\x8b"):  # no protobuf message starts so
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


def to_python(literal: Literal, *, most: int | None = None) -> object:
    """As JSON would hold it. A file or a table is its URI. `most` cuts each list and map short."""
    match literal.WhichOneof("value"):
        case "collection":
            return [to_python(e, most=most) for e in islice(literal.collection.literals, most)]
        case "map":
            entries = literal.map.literals
            return {key: to_python(entries[key], most=most) for key in sorted(entries)[:most]}
        case "offloaded_metadata":
            return literal.offloaded_metadata.uri
    return _scalar(literal.scalar, most)


def _scalar(scalar: Scalar, most: int | None) -> object:
    match kind := scalar.WhichOneof("value"):
        case "primitive":
            return _primitive(scalar.primitive)
        case "blob" | "schema" | "structured_dataset":
            return getattr(scalar, kind).uri
        case "union":
            return to_python(scalar.union.value, most=most)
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


def to_word(literal: Literal) -> str:
    """For `{{.inputs.x}}`. Raises ValueError for a type that has no such form."""
    if literal.HasField("collection"):
        return f"[{','.join(map(to_word, literal.collection.literals))}]"
    kind = literal.scalar.WhichOneof("value") or literal.WhichOneof("value")
    if kind == "union":
        return to_word(literal.scalar.union.value)
    if kind not in ("primitive", "blob", "schema", "structured_dataset"):
        raise ValueError(f"is of the type {kind}, which cannot be written into a command")
    value = to_python(literal)
    return str(value).lower() if isinstance(value, bool) else str(value)


def shown(outputs: Mapping[str, Literal]) -> dict[str, str]:
    """For status: each as JSON, cut to its share of the room."""
    names = sorted(outputs)[:_MOST_VALUES]
    room = min(_LONGEST_VALUE, _LONGEST_VALUES // max(len(names), 1))
    texts = {name[:253]: _json(outputs[name], room) for name in names}
    return {
        name: text if len(text) <= room else text[: room - len(_CUT)] + _CUT
        for name, text in texts.items()
    }


def _json(literal: Literal, most: int) -> str:
    try:
        value = to_python(literal, most=most)
        return orjson.dumps(value, default=repr, option=orjson.OPT_NON_STR_KEYS).decode()
    except (ValueError, TypeError, OverflowError):  # such as a year past 9999. The file has it
        return _CUT


def error_of(data: bytes) -> Phase:
    """Raises ValueError."""
    try:
        error = ErrorDocument.FromString(data).error
    except DecodeError:
        raise ValueError("is not an ErrorDocument, as flytekit writes it") from None
    kind = ErrorKind.SYSTEM if error.origin == ExecutionError.SYSTEM else ErrorKind.USER
    fail = Phase.retryable if error.kind == ContainerError.RECOVERABLE else Phase.permanent
    return fail(error.code or "UnknownError", _last_words_first(error.message), kind)


def _last_words_first(message: str) -> str:
    """flytekit ends a traceback with the exception's own message, and we keep only a beginning."""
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
