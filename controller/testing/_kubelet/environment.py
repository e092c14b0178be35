"""A container's variables and command line, as a kubelet works them out."""

import re
from collections.abc import Mapping

from controller._objects.kinds import Json
from controller.testing._kubelet.runtime import StartError

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_SUBSCRIPT = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")
_LOOPBACK = "127.0.0.1"
_ADDRESSES = {"status.podIP", "status.podIPs", "status.hostIP", "status.hostIPs"}
_SUPPORTED = "the sandbox supports only value and fieldRef"


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replace `$(NAME)`. An unknown name stays as it is, and `$$` is a dollar sign."""
    return _REFERENCE.sub(
        lambda match: "$" if match[0] == "$$" else variables.get(match[1], match[0]), text
    )


def variables(pod: Json, container: Json) -> dict[str, str]:
    """A container's variables. Each value may refer to the variables before it."""
    if container.get("envFrom"):
        raise StartError(f"container {container['name']} has envFrom, but {_SUPPORTED}")
    result: dict[str, str] = {}
    for entry in container.get("env", ()):
        name, source = entry["name"], entry.get("valueFrom")
        if source is None:
            result[name] = expand(entry.get("value", ""), result)
        elif "fieldRef" in source:
            result[name] = _field(pod, source["fieldRef"]["fieldPath"])
        else:
            raise StartError(f"variable {name} comes from a {', '.join(source)}, but {_SUPPORTED}")
    return result


def command_line(container: Json, variables: Mapping[str, str]) -> list[str]:
    if not (words := [*container.get("command", ()), *container.get("args", ())]):
        raise StartError(
            f"container {container['name']} has no command, and the sandbox pulls no image "
            "to find an entrypoint in. Set the container's command."
        )
    return [expand(word, variables) for word in words]


def _field(pod: Json, path: str) -> str:
    """The value of a fieldRef. The API server has already checked that the path is allowed."""
    if path in _ADDRESSES:
        return _LOOPBACK
    if match := _SUBSCRIPT.fullmatch(path):
        return str(pod["metadata"].get(match[1], {}).get(match[2], ""))
    part, _, name = path.partition(".")
    return str(pod[part].get(name, ""))
