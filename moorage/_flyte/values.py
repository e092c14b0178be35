"""Converts input values, as a user wrote them, to the types that a task expects."""

import json
import re
import textwrap
from typing import Any

from controller import Json
from controller._yaml import load
from controller.errors import ConfigError

_FLOAT = re.compile(r"[-+]?((\.[0-9]+|[0-9]++\.?[0-9]*)(e[-+]?[0-9]+)?|\.?inf|\.?nan)", re.I)
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_LONGEST_SHOWN = 60  # characters of a value


class Unquoted(str):
    """Text without quotes: 1.10 is a number to a float, and four characters to a string."""


class FlagValue(Unquoted):
    """All that follows the = of --input. It is YAML only where a list or a mapping is wanted."""


class WrongInputType(ConfigError):
    def __init__(self, path: str, value: Any, expected: str) -> None:
        text = json.dumps(value, ensure_ascii=False, default=str)
        text = text[1:-1] if isinstance(value, Unquoted) and value else text
        shown = text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
        super().__init__(f"the input {path} is {shown}, but should be {expected}")
        self.path = path


def mapping(where: str, data: bytes | str) -> Json:
    try:  # JSON is tried first, since PyYAML takes seconds over a list of 100,000.
        if isinstance(found := json.loads(data, object_pairs_hook=_unique), dict):
            return found
    except (ValueError, RecursionError):
        pass  # YAML finds the same fault, and knows its line
    parsed = load(where, data, Unquoted)
    if not isinstance(parsed.value, dict | None):
        raise ConfigError(f"{parsed.origins[()]}: expected lines of `key: value`")
    return parsed.value or {}


def nested(value: Any, path: str) -> Any:
    """Parses a flag's value as JSON or YAML. Call it where a list or a mapping is expected."""
    if not isinstance(value, FlagValue) or not value.lstrip().startswith(("[", "{")):
        return value
    try:
        return json.loads(value, object_pairs_hook=_unique)
    except (ValueError, RecursionError):
        pass
    try:
        return mapping(path, "value:\n" + textwrap.indent(value, " "))["value"]
    except ConfigError:
        expected = "valid YAML or JSON. Check the brackets and quotes, and that no key comes twice"
        raise WrongInputType(path, value, expected) from None


def scalar(value: Any) -> Any:
    """Reads unquoted text as a boolean, a null or a number, if it looks like one."""
    if not isinstance(value, Unquoted):
        return value
    if value.lower() in _WORDS and (value or not isinstance(value, FlagValue)):
        return _WORDS[value.lower()]
    if _INTEGER.fullmatch(value):
        return int(value)
    if _FLOAT.fullmatch(value):
        return float(re.sub(r"\.(?=[a-zA-Z]{3})", "", value))  # YAML's .inf and .nan
    return str(value)


def text(value: Any, path: str, expected: str = "text") -> str:
    if not isinstance(value, str):
        is_scalar = isinstance(value, int | float)
        raise WrongInputType(
            path, value, f"{expected}. Put it in quotes" if is_scalar else expected
        )
    try:  # The round trip also joins the surrogate pairs in which JSON escapes an emoji.
        return value.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise WrongInputType(path, ascii(value)[1:-1], "valid UTF-8") from None


def integer(value: Any, path: str) -> int:
    number = scalar(value)
    if type(number) is not int:
        raise WrongInputType(path, value, "a whole number")
    if not -(2**63) <= number < 2**63:
        raise WrongInputType(path, value, "a whole number that fits in 64 bits")
    return number


def real(value: Any, path: str) -> float:
    if type(number := scalar(value)) not in (int, float):
        raise WrongInputType(path, value, "a number")
    try:
        return float(number)
    except OverflowError:
        raise WrongInputType(path, value, "a number that fits in 64 bits") from None


def boolean(value: Any, path: str) -> bool:
    if not isinstance(truth := scalar(value), bool):
        raise WrongInputType(path, value, "true or false")
    return truth


def null(value: Any, path: str) -> None:
    if scalar(value) is not None:
        raise WrongInputType(path, value, "null")


def items(value: Any, path: str) -> list[Any]:
    if not isinstance(found := nested(value, path), list):
        raise WrongInputType(path, value, "a list, such as [1, 2]")
    return found


def members(value: Any, path: str) -> Json:
    if not isinstance(found := nested(value, path), dict):
        raise WrongInputType(path, value, "a mapping, such as {a: 1}")
    return {text(key, path): item for key, item in found.items()}


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key comes twice")
    return found
