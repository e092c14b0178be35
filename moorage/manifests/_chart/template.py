"""Prints objects as a Helm template. An object may hold actions, as values or as whole lines."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from controller.manifests import to_yaml
from moorage.manifests._names import NAMESPACE

_INDENT = "INDENT"
_MARK = r"ACTION(\d+)HERE"


@dataclass(frozen=True, eq=False)
class Action:
    """A line of its own. It stands as an item of a list, or as a key whose value is None."""

    text: str

    def __str__(self) -> str:
        return f"{{{{- {self.text} }}}}"


@dataclass(frozen=True, eq=False)
class Pipeline:
    """A value that Helm prints."""

    text: str

    def __str__(self) -> str:
        return f"{{{{ {self.text} }}}}"


DERIVED = Action('$derived := include "moorage.derived" $ | fromJson')
"""A template that starts with this has checked the values, and has what follows from them."""


def items(head: str, body: Sequence[object]) -> list[Any]:
    """Items of a list, or documents, within an `if`, a `with`, a `range` or a `define`."""
    return [Action(head), *body, Action("end")]


def keys(head: str, body: Mapping[Any, object]) -> dict[Any, Any]:
    """Keys of a mapping, in the same way."""
    return {Action(head): None, **body, Action("end"): None}


def indented(pipeline: str) -> Action:
    """Puts the lines that `pipeline` prints where the action stands."""
    return Action(f"{pipeline} | nindent {_INDENT}")


def given_items(values: str) -> list[Any]:
    return items(f"with {values}", [indented("toYaml .")])


def given_keys(values: str) -> dict[Any, Any]:
    return keys(f"with {values}", {indented("toYaml ."): None})


def given_key(key: str, values: str) -> dict[Any, Any]:
    """The key is left out if its value is empty."""
    return keys(f"with {values}", {key: {indented("toYaml ."): None}})


def template(parts: Sequence[object], placeholders: Mapping[str, str] | None = None) -> str:
    """`parts` are objects, actions and finished text.

    `placeholders` maps words, which may be part of a value, to the pipelines that print them.
    """
    text = "".join(map(_printed, parts))
    pipelines = {NAMESPACE: "$.Release.Namespace | quote", **(placeholders or {})}
    words = "|".join(map(re.escape, sorted(pipelines, key=len, reverse=True)))
    return re.sub(words, lambda found: str(Pipeline(pipelines[found[0]])), text)


def fragment(name: str, body: Any) -> str:
    """A named template that holds a part of an object."""
    text = _yaml(body).removeprefix("---\n")
    return f'{{{{- define "{name}" -}}}}\n{text}{Action("end")}\n'


def _printed(part: object) -> str:
    if isinstance(part, str):
        return part
    return f"{part}\n" if isinstance(part, Action) else _yaml(part)


def _yaml(obj: Any) -> str:
    actions: list[str] = []

    def marked(node: Any) -> Any:
        if isinstance(node, Action | Pipeline):
            actions.append(str(node))
            return f"ACTION{len(actions) - 1}HERE"
        if isinstance(node, dict):
            return {marked(key): marked(value) for key, value in node.items()}
        return list(map(marked, node)) if isinstance(node, list) else node

    def line(found: re.Match[str]) -> str:
        margin, action = found[1], actions[int(found[2] or found[3])]
        if not action.startswith("{{-"):  # A pipeline stays an item of its list.
            return found[0]
        return margin + action.replace(_INDENT, str(len(margin)))

    text = to_yaml([marked(obj)]).replace("{{", '{{ "{{" }}')
    text = re.sub(rf"(?m)^( *)(?:- {_MARK}|{_MARK}: null)$", line, text)
    return re.sub(_MARK, lambda found: actions[int(found[1])], text)
