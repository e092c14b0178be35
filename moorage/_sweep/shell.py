"""Finds a parameter that is pasted into a shell's script, where its value would not stay text."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import PurePosixPath

from controller import Json
from reconcilers.api.sweep import Sweep, variable_of
from reconcilers.task.array.parameters import variables_in
from reconcilers.workloads import walk

_SHELLS = "sh", "bash", "dash", "ash", "zsh", "ksh"
# A space is not among these, since a column may hold several arguments on purpose.
_SYNTAX = re.compile(r"""[$`;&|<>()*?#\\'"\n]""")


def shell_notes(task: Json) -> list[str]:
    """Takes a valid Task. It is no error, since a column may also hold a whole command."""
    spec = task["spec"]
    if (sweep := Sweep.of(spec.get("array") or {})) is None:
        return []
    pasted = {each for script in _scripts(spec | {"array": None}) for each in variables_in(script)}
    notes = []
    for name in sweep.names:
        values = sweep.grid.get(name) or (row[name] for row in sweep.rows)
        if variable_of(name) in pasted and (value := next(filter(_SYNTAX.search, values), None)):
            notes.append(
                f"{{{{ .params.{name} }}}} is inside a shell's script, so the shell will interpret "
                f'a value such as {value!r:.60}. To keep it text, write "${variable_of(name)}"'
            )
    return notes


def _scripts(spec: Json) -> Iterator[str]:
    """Yields the word after a shell's `-c`, in each container."""
    for node in walk(spec):
        parts = (node.get(part) for part in ("command", "args"))
        words = [str(word) for part in parts if isinstance(part, list) for word in part]
        if words and PurePosixPath(words[0]).name in _SHELLS:
            yield from (word for flag, word in pairwise(words) if re.fullmatch(r"-\w*c\w*", flag))
