"""Requirements on labels, as node selectors and pod selectors have them.

They are read from templates that no API server has validated. So everything becomes text here, and
no template can make a later cycle fail.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from controller import Json

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_MOST_LISTED, _LONGEST_QUOTE = 8, 120


class Requirement(NamedTuple):
    key: str
    operator: str
    values: frozenset[str] = frozenset()

    def accepts(self, value: str | None) -> bool:
        """`value` is that of the label, or None if there is no such label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        return len(self.values) == 1 and compares(value or "", self.operator, *self.values)

    def __str__(self) -> str:
        if self.operator == "In" and len(self.values) == 1:
            return f"{quoted(self.key)}={listed(self.values)}"
        return f"{quoted(self.key)} {quoted(self.operator)} {listed(self.values)}".rstrip()


Requirements: TypeAlias = tuple[Requirement, ...]


def compares(value: str, operator: str, bound: str) -> bool:
    """Whether the value is `Gt` or `Lt` the bound. False unless both are whole numbers."""
    if operator not in ("Gt", "Lt") or not all(map(_INTEGER.fullmatch, (value, bound))):
        return False
    return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)


def matches(requirements: Requirements, labels: Mapping[str, str]) -> bool:
    return all(each.accepts(labels.get(each.key)) for each in requirements)


def equalities(labels: Json | None) -> Requirements:
    pairs = sorted((labels or {}).items())
    return tuple(Requirement(key, "In", frozenset([text(value)])) for key, value in pairs)


def expressions(entries: Iterable[Json] | None) -> Requirements:
    return tuple(
        Requirement(
            text(each.get("key")),
            text(each.get("operator")),
            frozenset(map(text, each.get("values") or ())),
        )
        for each in entries or ()
    )


def label_selector(selector: Json | None) -> Requirements | None:
    """None selects nothing, and an empty selector everything."""
    if selector is None:
        return None
    return equalities(selector.get("matchLabels")) + expressions(selector.get("matchExpressions"))


def text(value: object) -> str:
    if not isinstance(value, str | None):
        raise ValueError(f"{value!r} stands where the pod needs text: put it in quotes")
    return value or ""


def quoted(word: str) -> str:
    """A user's word, made fit for a message."""
    word = word[:_LONGEST_QUOTE]
    return word if word and word.isprintable() else ascii(word)


def listed(words: Iterable[str]) -> str:
    ordered = sorted(words)
    more = len(ordered) - _MOST_LISTED
    return ", ".join(map(quoted, ordered[:_MOST_LISTED])) + (f" and {more} more" * (more > 0))
