"""Field selectors. The server knows only a few fields of each kind, and refuses the rest."""

import re
from collections.abc import Callable
from typing import Any

from controller._objects.kinds import Json, Kind
from controller.testing._fake.refusals import refusal, unsupported

_EVERYWHERE = "metadata.name metadata.namespace"
_FIELDS = {
    Kind("v1", "Namespace"): "status.phase",
    Kind("v1", "Pod"): """spec.nodeName spec.restartPolicy spec.schedulerName
        spec.serviceAccountName status.nominatedNodeName status.phase status.podIP""",
    Kind("v1", "Secret"): "type",
    Kind("v1", "Service"): "spec.clusterIP spec.type",
}


def field_selector(kind: Kind, text: str, *, built_in: bool) -> Callable[[Json], bool]:
    known = f"{_EVERYWHERE} {_FIELDS.get(kind, '')}".split()
    terms = []
    for term in filter(None, text.split(",")):
        if "\\" in term:
            raise unsupported(f"the escapes in the field selector {text!r}")
        if not (match := re.fullmatch(r"([^!=]+)(!=|==?)([^=]*)", term)):
            raise refusal("BadRequest", f"invalid field selector {text!r}: use a=b or a!=b")
        if match[1] not in known:
            if built_in:
                raise unsupported(f"a selection of {kind} by {match[1]}")
            raise refusal("BadRequest", f"field label not supported: {match[1]}")
        terms.append(match.groups())
    return lambda obj: all((_at(obj, path) == value) != (op == "!=") for path, op, value in terms)


def _at(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = (value or {}).get(name)
    return value or ""
