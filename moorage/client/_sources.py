"""Turns what a program passes to `submit` into documents, as if a file had held them."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from controller import Resource
from controller.errors import ConfigError
from moorage._flags import TaskFlags, is_program
from moorage._flyte import load
from moorage._render.documents import Document
from moorage._sweep.inline import with_text_values
from reconcilers.api.summary import TASK

Source: TypeAlias = Resource | Mapping[str, Any] | str | os.PathLike[str]


def documents_of(sources: Source | Iterable[Source]) -> list[Document]:
    """Raises `ConfigError`."""
    if isinstance(sources, Resource | Mapping | str | os.PathLike) or not isinstance(
        sources, Iterable
    ):
        return _documents(sources, "<job>")
    return [
        document
        for index, source in enumerate(sources)
        for document in _documents(source, f"<jobs[{index}]>")
    ]


def _documents(source: object, origin: str) -> list[Document]:
    if isinstance(source, str | os.PathLike):
        if "\n" in (path := os.fspath(source)):
            raise ConfigError("submit takes text as a path. For YAML, pass yaml.safe_load(text)")
        if is_program(path, (), TaskFlags()):
            raise ConfigError(
                f"{path} is a script. Submit a Task whose spec.code.folder is the script's "
                "folder, and whose container's command runs it"
            )
        return load(path, task=None, inputs=(), inputs_file=None, code=None)
    if isinstance(source, Resource):
        source = source.to_json()
    if not isinstance(source, Mapping):
        raise TypeError(f"submit takes a Task, a dict or a path, not {type(source).__name__}")
    try:  # This also copies it, so that the caller may change it and submit it again.
        obj = json.loads(json.dumps(dict(source), allow_nan=False))
    except (TypeError, ValueError) as error:
        fix = "Use only dicts, lists, text, finite numbers and booleans"
        raise ConfigError(f"{origin}: {error}. {fix}") from None
    if not obj.keys() & {"apiVersion", "kind"}:
        obj = {"apiVersion": TASK.api_version, "kind": TASK.name} | obj
    return [Document(with_text_values(obj), {(): origin})]
