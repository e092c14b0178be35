"""The `array` block of a Task, from either form of `map_task`."""

import math
import struct
from collections.abc import Sequence

from flyteidl.core.literals_pb2 import LiteralMap

from controller import Json
from controller.errors import ConfigError
from reconcilers.api.sweep import MOST_MEMBERS

_ARRAY_NODE_RESOLVER = ".ArrayNodeMapTaskResolver"
_DIGITS = 6  # A 32-bit float always keeps this many decimal digits.


def is_array_node(words: Sequence[str]) -> bool:
    return any(word.endswith(_ARRAY_NODE_RESOLVER) for word in words)


def array(options: Json, words: Sequence[str], inputs: LiteralMap) -> Json:
    """`options` is an ArrayJob or an ArrayNode, whose fields have the same names."""
    block: Json = {"size": _size(inputs, _bound(words))}
    if parallelism := int(options.get("parallelism", 0)):
        block["parallelism"] = min(parallelism, MOST_MEMBERS)
    if "minSuccesses" in options:
        block["minSuccesses"] = int(options["minSuccesses"])
    elif "minSuccessRatio" in options:
        block["minSuccessRatio"] = _decimal(float(options["minSuccessRatio"]))
    return block


def _bound(words: Sequence[str]) -> list[str]:
    """The inputs that every member gets whole, as those of a functools.partial."""
    for before, word, after in zip(words, words[1:], words[2:], strict=False):
        if (before, word) == ("--", "vars"):
            return after.split(",")
    return []


def _size(inputs: LiteralMap, bound: Sequence[str]) -> int:
    lengths = {
        name: len(literal.collection.literals)
        for name, literal in sorted(inputs.literals.items())
        if name not in bound and literal.HasField("collection")
    }
    if not lengths:
        raise ConfigError("it has no list to map over. Give each mapped input as a list")
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ConfigError(f"the lists to map over differ in length: {found}. Make them equal")
    name, size = lengths.popitem()
    if size > MOST_MEMBERS:
        raise ConfigError(
            f"the input {name} has {size} items, and the limit is {MOST_MEMBERS}. Split it"
        )
    return size


def _decimal(ratio: float) -> float:
    """Recovers the ratio from its 32-bit float: 0.6 of 5 must stay 3, and 2/3 of 3 must stay 2."""
    if not 0 <= ratio <= 1:
        raise ConfigError(f"its min_success_ratio is {ratio}, but should be from 0 to 1")
    short = round(ratio, _DIGITS)
    if struct.pack("f", short) == struct.pack("f", ratio):
        return short
    return float(math.floor(ratio * 10**_DIGITS) / 10**_DIGITS)
