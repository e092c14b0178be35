"""Flyte's `{{ .name }}` in commands and links, and the kubelet's own `$(NAME)`."""

import posixpath
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from reconcilers.api.job import BadSpec
from reconcilers.api.task import TaskData, TaskSpec
from reconcilers.task.data.locations import INPUTS, TEMPLATE, Locations
from reconcilers.task.plugin import Attempt

if TYPE_CHECKING:
    from flyteidl.core.literals_pb2 import Literal

_PLACEHOLDER = re.compile(r"\{\{\s*[.$]([^\s{}]+)\s*\}\}")
_INPUT = "inputs."
_LONGEST_WORD = 128 * 1024  # bytes; Linux starts no program with a longer argument


def fill(text: str, value_of: Callable[[str], str | None]) -> str:
    """Names are looked up in lower case. One with no value stays, and values are not read again."""
    return _PLACEHOLDER.sub(lambda match: value_of(match[1].lower()) or match[0], text)


def fill_word(word: str, attempt: Attempt, field: str) -> str:
    """One word of a command, which stands at `field`."""
    if "{{" not in word:
        return word
    length = len(word)

    def value_of(match: re.Match[str]) -> str:
        nonlocal length
        name = match[1]
        try:
            if name.lower().startswith(_INPUT):
                value = _input(name[len(_INPUT) :], attempt)
            else:
                value = _value(name.lower(), attempt)
            if value and (length := length + len(value)) > _LONGEST_WORD:
                raise BadSpec("it makes the word too long: give the program {{.input}}")
        except BadSpec as error:
            raise BadSpec(f"{field}: {match[0][:100]}: {error}") from None
        return match[0] if value is None else value

    return _PLACEHOLDER.sub(value_of, word)


def names_in(spec: TaskSpec) -> set[str]:
    """Of the placeholders in a Task's commands, in lower case."""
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


def words_of_inputs(inputs: "Mapping[str, Literal]") -> Callable[[str], str]:
    from reconcilers.task.data.literals import to_word

    def word(name: str) -> str:
        if name not in inputs:
            raise BadSpec(f"there is no such input. The inputs are: {', '.join(sorted(inputs))}")
        try:
            return to_word(inputs[name])
        except (ValueError, OverflowError) as error:
            raise BadSpec(f"that input {error}") from None

    return word


def escape(text: str) -> str:
    """What a kubelet turns back into `text`. It reads `$$` as `$`, and expands `$(NAME)`."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def _value(name: str, attempt: Attempt) -> str | None:
    places, data = Locations(attempt), attempt.task.spec.data or TaskData()
    match name:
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


def _input(name: str, attempt: Attempt) -> str | None:
    data = attempt.task.spec.data or TaskData()
    if attempt.inputs:
        return attempt.inputs(name)
    if data.inputs_uri:  # not read yet, which makes no difference to the pod's size
        Locations(attempt).path(data.inputs_uri)
        return None
    if data.inputs is None:
        raise BadSpec("the Task has no inputs: set spec.data.inputs, or write the value itself")
    try:
        from reconcilers.task.data import literals

        return words_of_inputs(literals.parse(literals.unpack(data.inputs)))(name)
    except ImportError:
        raise BadSpec("this needs an extra: pip install 'moorage[flyte]'") from None
    except ValueError as error:
        raise BadSpec(f"spec.data.inputs {error}") from None
