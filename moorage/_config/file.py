"""Values from a YAML or JSON file, however an editor saved it."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import yaml
from pydantic import BaseModel

from controller.errors import ConfigError
from moorage._config.layer import KeyPath, Layer, dotted
from moorage._config.limits import LARGEST_FILE, check
from moorage._config.mistakes import unknown_key
from moorage._config.schema import as_section, fields

TAG = "tag:yaml.org,2002:"
UNFIT = (ValueError, LookupError, AttributeError, OverflowError)
"""What PyYAML lets out besides its own errors, as for `!!int many`."""
_PLAIN = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?[0-9]+\.[0-9]+",
    "merge": r"<<",
}


class Loader(yaml.SafeLoader):
    """Without YAML 1.1's guesses, by which `fit: off` is false and `1:30` is 90."""

    yaml_implicit_resolvers = {  # noqa: RUF012 - PyYAML declares it
        None: [(TAG + tag, re.compile(f"(?:{pattern})$")) for tag, pattern in _PLAIN.items()]
    }
    # Only in decimal does Python refuse to read a number that is too long for it to print.
    yaml_constructors = yaml.SafeLoader.yaml_constructors | {
        TAG + "int": lambda loader, node: int(loader.construct_scalar(node))
    }


def from_file(model: type[BaseModel], file: Path) -> Layer:
    text = decode(str(file), read_bytes(file, "Check --config"))
    with _explained(str(file), text):
        nodes = _compose(str(file), text, Loader)
        if len(nodes) > 1:
            where = _where(str(file), nodes[1])
            raise ConfigError(f"{where}: a second document begins here. Remove the --- before it")
        return _Reader(str(file), model, Loader).read(nodes[0]) if nodes else Layer()


def documents(
    file: str, text: str, loader: type[yaml.SafeLoader], *, list_fix: str = ""
) -> list[Layer]:
    """Those that are not empty, with any keys. The origin of `()` is where each begins."""
    with _explained(file, text):
        nodes = _compose(file, text, loader)
        for node in nodes:
            if list_fix and isinstance(node, yaml.SequenceNode):
                raise ConfigError(f"{_where(file, node)}: this is a bare list. {list_fix}")
        return [_Reader(file, None, loader).read(node) for node in nodes]


def read_bytes(file: Path, fix: str) -> bytes:
    try:
        with file.open("rb") as stream:
            return read_stream(str(file), stream)
    except OSError as error:
        raise ConfigError(f"cannot read {file} ({error.strerror}). {fix}") from None


def read_stream(file: str, stream: BinaryIO) -> bytes:
    if len(data := stream.read(LARGEST_FILE + 1)) > LARGEST_FILE:
        raise ConfigError(
            f"{file} is larger than the limit, {LARGEST_FILE >> 20} MiB. Check its path or split it"
        )
    return data


def decode(file: str, data: bytes) -> str:
    try:
        text = data.decode(json.detect_encoding(data))  # by the BOM, or by where the zeros are
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{file}:{line}: this is not UTF-8. Save the file as UTF-8") from None
    is_json = text.lstrip().startswith("{")
    return text.replace("\t", " ") if is_json else text  # JSON may be indented with tabs


def _compose(file: str, text: str, loader: type[yaml.SafeLoader]) -> list[yaml.Node]:
    try:
        check(file, text)
        return [node for node in yaml.compose_all(text, loader) if node.tag != TAG + "null"]
    except (ValueError, OverflowError):
        raise ConfigError(
            f"{file}: the number after a \\U or a %YAML is out of range. Correct it, or write a "
            "backslash as \\\\"
        ) from None


@contextmanager
def _explained(file: str, text: str) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_syntax(file, text, error)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{file}:{line}: there is a control character. Remove it") from None


def _syntax(file: str, text: str, error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark or error.context_mark
    if mark is None:
        return f"{file}: {error.problem}"
    if text[mark.index : mark.index + 1] == "\t":
        return f"{file}:{mark.line + 1}: YAML does not allow a tab here. Use spaces"
    if text.startswith("```", mark.index):
        return f"{file}:{mark.line + 1}: this is a Markdown fence. Remove the lines of ```"
    # A key with a no-break space runs on into the next line, which is where the parser stops.
    if pasted := re.search(r"(?m)(^ *-?|:)\xa0", text[: mark.index + 1]):
        line = text.count("\n", 0, pasted.start()) + 1
        return f"{file}:{line}: there is a no-break space, as from a web page. Use a plain one"
    problem = f"{file}:{mark.line + 1}: this is not valid YAML ({error.problem})"
    if error.context_mark and error.context_mark.line != mark.line:
        problem += f", in what begins on line {error.context_mark.line + 1}"
    return f"{problem}. Check the indentation, colons, quotes and brackets"


def _where(file: str, node: yaml.Node) -> str:
    return f"{file}:{node.start_mark.line + 1}"


class _Reader:
    """Builds values from nodes, since `yaml.load` forgets lines and lets a duplicate key win."""

    def __init__(
        self, file: str, model: type[BaseModel] | None, loader: type[yaml.SafeLoader]
    ) -> None:
        self._file = file
        self._model = model
        self._layer = Layer()
        self._loader = loader("")

    def read(self, root: yaml.Node) -> Layer:
        where = self._layer.origins[()] = _where(self._file, root)
        if not isinstance(root, yaml.MappingNode):
            keys = f", with keys among {', '.join(fields(self._model))}" if self._model else ""
            raise ConfigError(f"{where}: expected lines of `key: value`{keys}")
        self._layer.values = self._mapping(root, (), self._model)
        return self._layer

    def _value(self, node: yaml.Node, path: KeyPath, section: type[BaseModel] | None) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path, section)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self._layer.origins[*path, index] = _where(self._file, item)
            return [self._value(item, (*path, i), None) for i, item in enumerate(node.value)]
        try:
            return self._loader.construct_object(node)
        except UNFIT:
            where = _where(self._file, node)
            raise ConfigError(f"{where}: {node.value!r:.60} does not fit its !!tag") from None

    def _mapping(
        self, node: yaml.MappingNode, path: KeyPath, section: type[BaseModel] | None
    ) -> dict[str, Any]:
        self._refuse_duplicates(node, path)
        self._loader.flatten_mapping(node)  # `<<: *anchor`
        values = {}
        for key_node, value_node in node.value:
            key, inner = str(key_node.value), None
            where = self._layer.origins[*path, key] = _where(self._file, key_node)
            if section and self._model:
                if key not in fields(section):
                    raise ConfigError(f"{where}: {unknown_key(self._model, (*path, key))}")
                inner = as_section(fields(section)[key].annotation)
            value = self._value(value_node, (*path, key), inner)
            if value is not None or not inner:  # a section whose lines are all commented out
                values[key] = value
        return values

    def _refuse_duplicates(self, node: yaml.MappingNode, path: KeyPath) -> None:
        seen: dict[str, yaml.Node] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                where = _where(self._file, key)
                raise ConfigError(f"{where}: a key must be a word. Is a template left unfilled?")
            if (first := seen.setdefault(key.value, key)) is not key:
                raise ConfigError(
                    f"{_where(self._file, key)}: {dotted((*path, key.value))} is already set on "
                    f"line {first.start_mark.line + 1}. Keep one of the two"
                )
