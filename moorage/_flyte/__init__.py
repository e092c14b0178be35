"""Reads job files. A flytekit task becomes a Task, and only that needs the extra `flyte`."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from controller import Json
from controller.errors import ConfigError
from moorage._render.documents import Document, read

_BINARY_SUFFIXES = (".pb", ".tgz", ".tar", ".gz")
_EXTRA = ("flyteidl", "ormsgpack")


def load(
    file: str, *, task: str | None, inputs: Sequence[str], inputs_file: str | None, code: str | None
) -> list[Document]:
    """The arguments are the flags of the same names. Raises `ConfigError`."""
    written = None
    if not _is_binary(file):
        documents = read(file)
        if len(documents) > 1 or not _is_entity(documents[0].obj):
            flags = {"--task": task, "--input": inputs, "--inputs": inputs_file, "--code": code}
            if given := [flag for flag, value in flags.items() if value]:
                raise ConfigError(
                    f"{given[0]} is for flytekit's tasks, and {file} holds Kubernetes objects. "
                    "Leave it out, or name the archive that `pyflyte package` wrote"
                )
            return documents
        written = documents[0].obj
    if not all(map(find_spec, _EXTRA)):
        raise ConfigError(f"{file} is a flytekit file. Install Moorage with its extra flyte")

    from moorage._flyte import package
    from moorage._flyte.inputs import gather
    from moorage._flyte.task import check_supported, task_of

    found = package.from_file(file) if written is None else package.from_json(file, written)
    template = found.choose(task)
    where = f"{file} ({template.id.name})"
    try:
        check_supported(template)
        literals = gather(template.interface.inputs.variables, inputs, inputs_file)
        obj = task_of(template, literals, found.array_node(template.id.name), code)
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
    return [Document(obj, {(): where})]


def _is_binary(file: str) -> bool:
    return Path(file).suffix.lower() in _BINARY_SUFFIXES


def _is_entity(obj: Json) -> bool:
    """Whether it is the protobuf JSON of a task, a workflow or a launch plan."""
    is_ours = "apiVersion" in obj or "kind" in obj
    return not is_ours and ("template" in obj or {"id", "spec"} <= obj.keys())
