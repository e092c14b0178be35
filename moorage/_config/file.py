"""Settings from a YAML or JSON file, however an editor saved it."""

import json
import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from controller.errors import ConfigError
from moorage._config.layer import KeyPath, Layer, dotted
from moorage._config.mistakes import unknown_key
from moorage._config.schema import as_section, fields

_TAG = "tag:yaml.org,2002:"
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
        None: [(_TAG + tag, re.compile(f"(?:{pattern})$")) for tag, pattern in _PLAIN.items()]
    }


def from_file(model: type[BaseModel], file: Path) -> Layer:
    text = _read(file)
    if text.lstrip().startswith("{"):  # JSON may be indented with tabs
        text = text.replace("\t", " ")
    try:
        documents = [n for n in yaml.compose_all(text, Loader) if n.tag != _TAG + "null"]
        if len(documents) > 1:
            where = _where(file, documents[1])
            raise ConfigError(f"{where}: a second document begins here. Remove the --- before it")
        return _Reader(file, model).read(documents[0]) if documents else Layer()
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_syntax(file, text, error)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{file}:{line}: there is a control character. Remove it") from None
    except RecursionError:
        raise ConfigError(f"{file}: a value contains itself. Remove the alias (*)") from None


def _read(file: Path) -> str:
    try:
        data = file.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {file} ({error.strerror}). Check --config") from None
    try:
        return data.decode(json.detect_encoding(data))  # by the BOM, or by where the zeros are
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{file}:{line}: this is not UTF-8. Save the file as UTF-8") from None


def _syntax(file: Path, text: str, error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark or error.context_mark
    if mark is None:
        return f"{file}: {error.problem}"
    if text[mark.index : mark.index + 1] == "\t":
        return f"{file}:{mark.line + 1}: YAML does not allow a tab here. Use spaces"
    problem = f"{file}:{mark.line + 1}: this is not valid YAML ({error.problem})"
    if error.context_mark and error.context_mark.line != mark.line:
        problem += f", in what begins on line {error.context_mark.line + 1}"
    return f"{problem}. Check the indentation, colons, quotes and brackets"


def _where(file: Path, node: yaml.Node) -> str:
    return f"{file}:{node.start_mark.line + 1}"


class _Reader:
    """Builds values from nodes, since `yaml.load` forgets lines and lets a duplicate key win."""

    def __init__(self, file: Path, model: type[BaseModel]) -> None:
        self._file = file
        self._model = model
        self._layer = Layer()
        self._loader = Loader("")

    def read(self, root: yaml.Node) -> Layer:
        if not isinstance(root, yaml.MappingNode):
            raise ConfigError(
                f"{_where(self._file, root)}: expected lines of `key: value`, "
                f"with keys among {', '.join(fields(self._model))}"
            )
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
        except (ValueError, KeyError, AttributeError):  # PyYAML's, for `!!int many`
            where = _where(self._file, node)
            raise ConfigError(f"{where}: {node.value!r} does not fit its !!tag") from None

    def _mapping(
        self, node: yaml.MappingNode, path: KeyPath, section: type[BaseModel] | None
    ) -> dict[str, Any]:
        self._refuse_duplicates(node, path)
        self._loader.flatten_mapping(node)  # `<<: *anchor`
        values = {}
        for key_node, value_node in node.value:
            key, inner = str(key_node.value), None
            where = self._layer.origins[*path, key] = _where(self._file, key_node)
            if section:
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
