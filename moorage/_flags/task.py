"""Builds the Task for a script, a folder or a command."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any

from controller import Json
from controller._yaml import KeyPath
from controller.errors import ConfigError
from moorage._flags.script import INTERPRETERS, command_of
from moorage._flags.time_limit import timeout_of
from moorage._render.documents import Document
from reconcilers.api.summary import TASK

_LONGEST_STEM = 40  # characters, which leaves room for the suffixes of the Task and of its pods
_JOB_FILES = ".yaml", ".yml", ".json", ".pb", ".tgz"
_CONTAINER = "spec", "container"
_LIMITS = *_CONTAINER, "resources", "limits"


@dataclass(frozen=True)
class TaskFlags:
    """The flags of the same names, none of which goes with a file of jobs."""

    image: str | None = None
    name: str | None = None
    gpus: int | None = None
    cpus: str | None = None
    memory: str | None = None
    nodes: int | None = None
    time: str | None = None
    retries: int | None = None
    env: Sequence[str] | None = None
    after: Sequence[str] | None = None

    def refuse_with(self, file: str, words: Sequence[str]) -> None:
        """Raises `ConfigError` unless the line is one for a file of jobs."""
        given = [f"--{each.name}" for each in fields(self) if getattr(self, each.name) is not None]
        is_job_file = file == "-" or Path(file).suffix.lower() in _JOB_FILES
        if is_job_file and (given or words):
            raise ConfigError(
                f"{given[0] if given else 'what follows --'} is for a script or a command, and "
                f"{'standard input' if file == '-' else file} holds jobs. Write it in the file"
            )


def is_program(file: str | None, words: Sequence[str], flags: TaskFlags) -> bool:
    """Whether the line names a program to run, and not a file of jobs."""
    is_script = Path(file or "").suffix.lower() in INTERPRETERS
    return is_script or bool(words) or flags != TaskFlags()


def task_of(
    file: str | None, words: Sequence[str], flags: TaskFlags, priority: int | None
) -> tuple[Document, list[str]]:
    """`words` are those after `--`. Returns the Task and notes. Raises `ConfigError`."""
    if file:
        flags.refuse_with(file, words)
    if not flags.image:
        raise ConfigError("--image is missing. Name the image to run in, such as python:3.13")
    _refuse_split_placeholder(words)
    folder, script = _folder_and_script(file)
    if script:
        command, notes = command_of(script, distributed=flags.nodes is not None)
    elif words:
        _check_program(words[0])
        command, notes = [], [] if folder else _files_not_sent(words)
    else:
        raise ConfigError("there is nothing to run. Name a script, or write a command after --")
    stem = _stem(script.name if script else words[0])
    settings: list[tuple[str, KeyPath, Any]] = [
        ("--name", ("metadata", "name"), flags.name),
        ("--name", ("metadata", "generateName"), f"{stem}-" if flags.name is None else None),
        (str(file), ("spec", "code", "folder"), folder and os.path.relpath(folder)),
        ("--image", (*_CONTAINER, "image"), flags.image),
        ("the command", (*_CONTAINER, "command"), [*command, *map(_as_text, words)]),
        ("--cpus", (*_LIMITS, "cpu"), _number_or_text(flags.cpus)),
        ("--memory", (*_LIMITS, "memory"), _number_or_text(flags.memory)),
        ("--gpus", (*_LIMITS, "gpu"), flags.gpus),
        ("--env", ("spec", "env"), dict(map(_variable, flags.env)) if flags.env else None),
        ("--nodes", ("spec", "pytorch", "nodes"), flags.nodes),
        ("--after", ("spec", "after"), _task_names(flags.after) if flags.after else None),
        ("--time", ("spec", "timeout"), None if flags.time is None else timeout_of(flags.time)),
        ("--retries", ("spec", "retries"), flags.retries),
        ("--priority", ("spec", "priority"), priority),
    ]
    task: Json = {"apiVersion": TASK.api_version, "kind": TASK.name}
    origins: dict[KeyPath, str] = {(): file or "the command"}
    for origin, path, value in settings:
        if value is not None:
            holder = task
            for key in path[:-1]:
                holder = holder.setdefault(str(key), {})
            holder[str(path[-1])], origins[path] = value, origin
    return Document(task, origins, script=script.name if script else None), notes


def _folder_and_script(file: str | None) -> tuple[Path | None, Path | None]:
    if not file:
        return None, None
    path = Path(_as_text(file))
    return (path, None) if os.path.isdir(path) else (path.parent, path)  # noqa: PTH112


def _refuse_split_placeholder(words: Sequence[str]) -> None:
    """The user's shell splits one that has no quotes, and its parts would not be filled in."""
    for word, following in pairwise(words):
        if word.endswith("{{") and re.match(r"\.\w", following):
            whole = f"{{{{ {following.partition('}')[0]} }}}}"
            raise ConfigError(f"your shell has split {whole} into words. Write '{whole}'")


def _check_program(word: str) -> None:
    """Otherwise these would show only once the Task has had its turn in the queue."""
    if word.startswith("-"):
        fix = "A command replaces the image's entrypoint, so name the program first"
    elif re.match(r"\w+=", word):
        fix = "Set a variable with --env"
    elif re.match(r"[^/ ]+ |\S+ -", word):
        fix = "No shell splits it, so leave out the quotes, or write sh -c before it"
    else:
        return
    raise ConfigError(f"the word after -- must be a program, and {word!r:.70} is not. {fix}")


def _files_not_sent(words: Sequence[str]) -> list[str]:
    """The image may have a script of that name too, so this is no error."""
    scripts = (word for word in words if Path(word).suffix.lower() in INTERPRETERS)
    local = next(filter(os.path.isfile, scripts), None)
    fix = "To send this folder with the command, write `moorage submit . --image ...`"
    return [f"{local} must be in the image, since a command sends no files. {fix}"] if local else []


def _stem(program: str) -> str:
    words = re.findall("[a-z0-9]+", PurePosixPath(program).stem.lower())
    return "-".join(words)[:_LONGEST_STEM].rstrip("-") or "task"


def _as_text(word: str) -> str:
    try:
        word.encode()
    except UnicodeEncodeError:
        raise ConfigError(f"{word!a} is not UTF-8, and a pod takes only that") from None
    return word


def _number_or_text(quantity: str | None) -> int | str | None:
    return int(quantity) if quantity and re.fullmatch("[0-9]{1,18}", quantity) else quantity


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = _as_text(text).partition("=")
    if not re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.A):
        raise ConfigError(f"--env cannot have the name {name!r}. Write NAME=VALUE")
    if not has_value and name not in os.environ:
        raise ConfigError(f"--env {name} is not set here. Set it, or write {name}=VALUE")
    return name, value if has_value else _as_text(os.environ[name])


def _task_names(values: Sequence[str]) -> list[str]:
    """Each may also be written as `moorage submit` prints it."""
    names = (name.strip() for value in values for name in value.split(","))
    return list(dict.fromkeys(re.sub(r"^task(\.moorage\.dev)?/", "", name) for name in names))
