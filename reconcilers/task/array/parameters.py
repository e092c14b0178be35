"""Gives a member of a sweep its parameters, as variables and in `{{ .params.NAME }}`."""

import re
from collections.abc import Mapping

from controller._yaml import dotted
from reconcilers.api.job import BadSpec
from reconcilers.api.sweep import BadSweep, Sweep, check_stored_size, variable_of
from reconcilers.api.task import Task
from reconcilers.task.data.placeholders import LONGEST_WORD, NO_PARAMS, escape
from reconcilers.task.pod.base import BasePod
from reconcilers.task.pod.validation import all_containers
from reconcilers.workloads import walk

_PLACEHOLDER = re.compile(r"(?i)(?<!\$)(\$*+)(\{\{\s*[.$]params\.([^{}]*+)\}\})")
_MISSPELT = re.compile(r"(?i)\{\{\s*(?:\.?param(?:eter)?s?\.|\.)([^\s{}]++)\s*\}\}")


def check(sweep: Sweep, task: Task) -> None:
    """Raises `BadSpec`."""
    spec = task.spec.to_json()
    del spec["array"]  # `moorage retry` adds indexes to it, and must not be refused for that
    try:
        sweep.check()
        check_stored_size(spec, sweep.grid, sweep.rows, task.metadata.annotations)
    except BadSweep as error:
        raise BadSpec(f"{dotted(('spec', 'array', *error.path))} {error.problem}") from None


def add(pod: BasePod, params: Mapping[str, str]) -> None:
    """It comes after all other filling, so that nothing expands a value. Raises `BadSpec`."""
    variables = {variable_of(name): value for name, value in params.items()}
    for container in all_containers(pod.spec):
        for words in (container.get("command", []), container.get("args", [])):
            words[:] = (_fill(word, variables, params) for word in words)
        for entry in container.get("env", ()):
            if entry["name"] in variables:
                raise BadSpec(
                    f"spec.array: a parameter sets {entry['name']}, and so does the container's "
                    "environment: rename one of the two"
                )
            if "value" in entry:
                entry["value"] = _fill(entry["value"], variables, params)
        if variables:  # They go first, so that the container's own variables can refer to them.
            ours = [{"name": name, "value": escape(value)} for name, value in variables.items()]
            container["env"] = ours + container.get("env", [])
    _refuse_elsewhere(pod)


def variables_in(text: str) -> set[str]:
    """The variable of each parameter whose placeholder is in the text."""
    return {variable_of(match[3].strip()) for match in _PLACEHOLDER.finditer(text)}


def _fill(text: str, variables: Mapping[str, str], params: Mapping[str, str]) -> str:
    """The text is as the kubelet will read it, for which `$$` stands for `$`."""
    length = len(text)

    def value_of(match: re.Match[str]) -> str:
        nonlocal length
        dollars, placeholder, name = match.groups()
        if (value := variables.get(variable_of(name.strip()))) is None:
            known = f"there is no such parameter: use one of {', '.join(params)}"
            raise BadSpec(f"spec.array: {placeholder[:100]}: {known if params else NO_PARAMS}")
        if (length := length + len(value.encode())) > LONGEST_WORD:
            problem = f"it makes the word too long: read {variable_of(name.strip())} instead"
            raise BadSpec(f"spec.array: {placeholder[:100]}: {problem}")
        # A single $ before the placeholder must not join the start of the value.
        return dollars + "$" * (len(dollars) % 2) + value.replace("$", "$$")

    for match in _MISSPELT.finditer(text):
        if variable_of(match[1]) in variables and not _PLACEHOLDER.fullmatch(match[0]):
            raise BadSpec(f"spec.array: {match[0][:100]}: write {{{{ .params.{match[1]} }}}}")
    return _PLACEHOLDER.sub(value_of, text)


def _refuse_elsewhere(pod: BasePod) -> None:
    """In an image or a path it would stay as it is written, the same for every member."""
    for node in walk(pod.spec):
        for key, text in node.items():
            if key != "value" and isinstance(text, str) and (match := _PLACEHOLDER.search(text)):
                raise BadSpec(
                    f"spec.array: {match[2][:100]} is in {key}, but parameters are filled in only "
                    "in command, args and env: move it there"
                )
