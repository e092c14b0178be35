"""Gives a Task the parameters of the file that `--sweep` names."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from controller.errors import ConfigError
from moorage._render.documents import Document
from moorage._render.kinds import kind_of
from moorage._sweep import read_sweep
from reconcilers.api.summary import TASK
from reconcilers.api.sweep import FIELDS, Sweep, variable_of
from reconcilers.task.array.parameters import variables_in

_ARRAY = "spec", "array"
_REPLACED = "size", "indexes", *FIELDS


def with_sweep(documents: Sequence[Document], file: Path) -> tuple[list[Document], list[str]]:
    """Also returns notes with the parameters' names, which may differ from a CSV's headings."""
    tasks = [each for each in documents if kind_of(each) == TASK]
    if len(tasks) != 1:
        raise ConfigError(
            f"--sweep is for a file with one Task, and this one has {len(tasks)}. "
            "Write the parameters in spec.array.grid or spec.array.rows of a Task"
        )
    (task,) = tasks
    spec = task.obj.get("spec")
    if not isinstance(spec, dict) or not isinstance(own := spec.get("array") or {}, dict):
        return list(documents), []  # The Task's own checks say what is wrong.
    text = str(spec | {"array": None})
    used = variables_in(text) | set(re.findall(r"\bPARAM_\w+", text))
    block = read_sweep(file, used)
    array = {key: value for key, value in own.items() if key not in _REPLACED} | block
    origins = {path: at for path, at in task.origins.items() if path[2:3] != tuple(block)}
    origins |= {_ARRAY: origins.get(_ARRAY, "--sweep"), (*_ARRAY, *block): str(file)}
    swept = replace(task, obj=task.obj | {"spec": spec | {"array": array}}, origins=origins)
    sweep = Sweep.of(block)
    assert sweep
    members = f"{sweep.size:,} member{'s' * (sweep.size != 1)}"
    notes = [f"{file} gives {members}, with {', '.join(sweep.names)}"]
    if not used:  # A user may expect them to become arguments, and would get identical runs.
        first = sweep.names[0]
        notes.append(
            f"the program gets them only as variables, such as {variable_of(first)}. "
            f"For an argument, write '{{{{ .params.{first} }}}}' in its command"
        )
    return [swept if each is task else each for each in documents], notes
