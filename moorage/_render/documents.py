"""The objects in a file, with the values that kubectl would send."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from controller import Json
from controller._yaml import KeyPath, as_kubectl, dotted, load_all
from controller.errors import ConfigError
from moorage._config.file import read_bytes, read_stream
from moorage._sweep.inline import MOST_ITEMS, is_value


@dataclass(frozen=True)
class Document:
    obj: Json
    origins: dict[KeyPath, str]
    """`file:line`, for each path."""
    folder: Path = Path()
    """What the paths in it are relative to."""
    script: str | None = None
    """The file of `spec.code.folder` that its command runs, if that is known."""

    @property
    def title(self) -> str:
        """Such as `the Job train`."""
        match self.obj:
            case {"metadata": {"name": str(name)} | {"generateName": str(name)}}:
                return f"the {self.obj.get('kind')} {name}"
        return f"the {self.obj.get('kind')}"

    def where(self, path: KeyPath = ()) -> str:
        """Returns the origin of that field, or else that of its nearest parent."""
        return self.origins.get(path) or self.where(path[:-1])

    def mistake(self, path: KeyPath, problem: str) -> str:
        return f"{self.where(path)}: {dotted(path)} {problem}"


def read(file: str) -> list[Document]:
    """`-` is standard input. A List stands for its items. Raises `ConfigError`."""
    folder = Path(file).parent
    if file == "-":
        file, data = "<stdin>", read_stream("<stdin>", sys.stdin.buffer)
    else:
        data = read_bytes(Path(file), "Name a YAML or JSON file, or - for standard input")
    found: list[Document] = []
    for parsed in load_all(file, data, as_kubectl, is_text=is_value, most_items=MOST_ITEMS):
        document = Document(parsed.value, parsed.origins, folder)
        if isinstance(parsed.value, list):
            fix = "Put --- between the objects, or make them the items of a `kind: List`"
            raise ConfigError(f"{document.where()}: this is a bare list. {fix}")
        if not isinstance(parsed.value, dict):
            raise ConfigError(f"{document.where()}: expected lines of `key: value`")
        items = document.obj.get("items")
        if document.obj.get("kind") == "List" and isinstance(items, list):
            found += _items(document, items)
        else:
            found.append(document)
    if not found:
        raise ConfigError(f"{file} is empty. Put a job in it, such as a Job or a Task")
    return found


def _items(parent: Document, items: list[Any]) -> Iterator[Document]:
    origins: dict[KeyPath, dict[KeyPath, str]] = {}
    for path, origin in parent.origins.items():
        origins.setdefault(path[:2], {})[path[2:]] = origin
    for index, item in enumerate(items):
        at = "items", index
        if not isinstance(item, dict):
            raise ConfigError(parent.mistake(at, "should be lines of `key: value`"))
        yield Document(item, origins[at], parent.folder)
