"""Fills in Flyte's `{{ .name }}` in commands and links, and escapes the kubelet's `$(NAME)`."""

import posixpath
import re
from collections.abc import Callable, Iterable

from controller import Json
from reconcilers.api.job import BadSpec
from reconcilers.api.task import TaskData, TaskSpec
from reconcilers.task.data.locations import INPUTS, TEMPLATE, Locations
from reconcilers.task.plugin import Attempt

_PLACEHOLDER = re.compile(r"\{\{\s*[.$]([^\s{}]+)\s*\}\}")
_INPUT = "inputs."
PARAMS = "params."
NO_PARAMS = "the Task has no parameters: give spec.array.grid or spec.array.rows, or use --sweep"
LONGEST_WORD = 128 * 1024  # bytes; Linux starts no program with a longer argument


def fill(text: str, value_of: Callable[[str], str | None]) -> str:
    """Looks names up in lower case. A placeholder with no value stays. Values are not expanded."""
    return _PLACEHOLDER.sub(lambda match: value_of(match[1].lower()) or match[0], text)


def fill_word(word: str, attempt: Attempt, field: str) -> str:
    """Fills in one argument of a command. `field` is its path, for errors."""
    length = len(word)

    def value_of(match: re.Match[str]) -> str:
        nonlocal length
        try:
            value = _value(match[1], attempt)
            if value and (length := length + len(value)) > LONGEST_WORD:
                raise BadSpec("it makes the word too long: give the program {{.input}}")
        except BadSpec as error:
            raise BadSpec(f"{field}: {match[0][:100]}: {error}") from None
        return match[0] if value is None else value

    return _PLACEHOLDER.sub(value_of, word)


def refuse_params(variables: Iterable[Json], attempt: Attempt) -> None:
    """Only an array fills in parameters, so any other Task would get the placeholder as a value."""
    if attempt.index is not None or attempt.task.has_started:
        return
    for each in variables:
        for match in _PLACEHOLDER.finditer(str(each.get("value"))):
            if match[1].lower().startswith(PARAMS):
                raise BadSpec(f"the variable {each['name']}: {match[0][:100]}: {NO_PARAMS}")


def names_in(spec: TaskSpec) -> set[str]:
    """The names of the placeholders in a Task's commands, in lower case."""
    pod = spec.pod_template.spec if spec.pod_template else {}
    containers = [spec.container.to_json()] if spec.container else pod.get("containers")
    return {
        name.lower()
        for container in (containers if isinstance(containers, list) else ())
        if isinstance(container, dict)
        for part in ("command", "args")
        if isinstance(words := container.get(part), list)
        for word in words
        for name in _PLACEHOLDER.findall(str(word))
    }


def escape(text: str) -> str:
    """Protects `text` from the kubelet, which reads `$$` as `$` and expands `$(NAME)`."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def _value(name: str, attempt: Attempt) -> str | None:
    places, data = Locations(attempt), attempt.task.spec.data or TaskData()
    match name.lower():
        case lower if lower.startswith(_INPUT):  # an input's own name is case-sensitive
            return _input(name[len(_INPUT) :], attempt, data)
        case lower if lower.startswith(PARAMS):  # An array fills them in itself.
            if attempt.index is None and not attempt.task.has_started:
                raise BadSpec(NO_PARAMS)
        case "namespace":
            return attempt.task.metadata.namespace
        case "perretryuniquekey":
            return re.sub(r"[^A-Za-z0-9_]+", "_", re.sub(r"^[^A-Za-z_]+", "a", attempt.name))
        case "index" if attempt.index is not None:
            return str(attempt.index)
        case "input":
            return data.inputs_uri or places.uri(f"{places.task}/{INPUTS}")
        case "inputprefix":
            uri = data.inputs_uri
            return posixpath.dirname(uri) if uri else places.uri(places.task)
        case "outputprefix":
            return places.uri(places.prefix)
        case "rawoutputdataprefix":
            return places.uri(places.raw(attempt.number))
        case "checkpointoutputprefix":
            return places.uri(places.checkpoints(attempt.number))
        case "prevcheckpointprefix":
            earlier = attempt.checkpointed
            return '""' if earlier is None else places.uri(places.checkpoints(earlier))
        case "tasktemplatepath" if data.task_template is None:
            raise BadSpec("there is no task.pb: set spec.data.taskTemplate")
        case "tasktemplatepath":
            return places.uri(f"{places.task}/{TEMPLATE}")
    return None


def _input(name: str, attempt: Attempt, data: TaskData) -> str | None:
    if attempt.inputs:
        return attempt.inputs(name)
    if data.inputs_uri:  # the file is not read yet, so only check that it may be
        Locations(attempt).path(data.inputs_uri)
        return None
    if data.inputs is None:
        raise BadSpec("the Task has no inputs: set spec.data.inputs, or write the value itself")
    try:
        from reconcilers.task.data import literals

        return literals.input_word(literals.parse(literals.unpack(data.inputs)), name)
    except ImportError:
        raise BadSpec("this needs Moorage to be installed with its extra flyte") from None
    except ValueError as error:
        raise BadSpec(f"spec.data.inputs {error}") from None
