"""The objects in a file, with the values that kubectl would send."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from controller import Json
from controller.errors import ConfigError
from moorage._config.file import TAG, decode, documents, read_bytes, read_stream
from moorage._config.layer import KeyPath, dotted

_INT64 = 2**63
_TRUE = "y|Y|yes|Yes|YES|true|True|TRUE|on|On|ON"
_FALSE = "n|N|no|No|NO|false|False|FALSE|off|Off|OFF"
_PLAIN = {
    "null": r"~|null|Null|NULL|",
    "bool": f"{_TRUE}|{_FALSE}",
    "int": r"[-+]?(0[xX](_?[0-9a-fA-F])+|0[oO]?(_?[0-7])+|0[bB](_?[01])+|0|[1-9](_?[0-9]){0,17})",
    "float": r"[-+]?(\.[0-9]+|[0-9]{1,99}(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?",
    "merge": r"<<",
}


def _bool(_: object, node: yaml.Node) -> bool:
    return node.value in _TRUE.split("|")


def _int(_: object, node: yaml.Node) -> int | float:
    number = int(node.value, 8 if re.fullmatch(r"[-+]?0[0-7_]+", node.value) else 0)
    return number if abs(number) < _INT64 else float(node.value)


def _float(_: object, node: yaml.Node) -> int | float:
    """JSON has one kind of number, so 2.0 arrives as 2."""
    number = float(node.value)
    return int(number) if number.is_integer() and abs(number) < _INT64 else number


def _str(_: object, node: yaml.Node) -> str:
    """Joins the surrogate pairs in which JSON escapes an emoji."""
    return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _Loader(yaml.SafeLoader):
    """Go's YAML, where `no` is false and 0644 is octal, but `1:30` and a date are text."""

    yaml_implicit_resolvers = {  # noqa: RUF012 - PyYAML declares it
        None: [(TAG + tag, re.compile(f"(?:{pattern})$")) for tag, pattern in _PLAIN.items()]
    }
    yaml_constructors = {  # noqa: RUF012
        None: yaml.SafeLoader.construct_undefined,
        TAG + "null": yaml.SafeLoader.construct_yaml_null,
        TAG + "bool": _bool,
        TAG + "int": _int,
        TAG + "float": _float,
        TAG + "str": _str,
    }


@dataclass(frozen=True)
class Document:
    obj: Json
    origins: dict[KeyPath, str]
    """`file:line`, for each path."""

    def where(self, path: KeyPath = ()) -> str:
        """Of that field, or else of the nearest that would hold it."""
        return self.origins.get(path) or self.where(path[:-1])

    def mistake(self, path: KeyPath, problem: str) -> str:
        return f"{self.where(path)}: {dotted(path)} {problem}"


def read(file: str) -> list[Document]:
    """`-` is standard input. A List stands for its items. Raises `ConfigError`."""
    if file == "-":
        file, data = "<stdin>", read_stream("<stdin>", sys.stdin.buffer)
    else:
        data = read_bytes(Path(file), "Name a YAML or JSON file, or - for standard input")
    found: list[Document] = []
    fix = "Put --- between the objects, or make them the items of a `kind: List`"
    for layer in documents(file, decode(file, data), _Loader, list_fix=fix):
        document, items = Document(layer.values, layer.origins), layer.values.get("items")
        if layer.values.get("kind") == "List" and isinstance(items, list):
            found += _items(document, items)
        else:
            found.append(document)
    if not found:
        raise ConfigError(f"{file} is empty. Put a Task or an AppWrapper in it")
    return found


def _items(parent: Document, items: list[Any]) -> Iterator[Document]:
    origins: dict[KeyPath, dict[KeyPath, str]] = {}
    for path, origin in parent.origins.items():
        origins.setdefault(path[:2], {})[path[2:]] = origin
    for index, item in enumerate(items):
        at = "items", index
        if not isinstance(item, dict):
            raise ConfigError(parent.mistake(at, "should be lines of `key: value`"))
        yield Document(item, origins[at])
