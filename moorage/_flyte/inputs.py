"""A task's inputs, from --inputs and --input."""

from collections.abc import Mapping, Sequence
from typing import Any

from flyteidl.core.interface_pb2 import Variable
from flyteidl.core.literals_pb2 import Literal, LiteralMap
from google.protobuf.message import DecodeError
from ormsgpack import MsgpackEncodeError

from controller.errors import ConfigError
from moorage._config.errors import suggestion
from moorage._flyte import literals, values
from moorage._flyte.archive import LARGEST_MESSAGE, read_at_most


def gather(variables: Mapping[str, Variable], flags: Sequence[str], file: str | None) -> LiteralMap:
    """A flag wins over the file. Raises `ConfigError`."""
    given = (_from_file(file) if file else {}) | _from_flags(flags)
    names = sorted(variables)
    for name in given:
        if name not in names:
            fix = suggestion((name,), names, "inputs") if names else "It takes none"
            raise ConfigError(f"it has no input {name}. {fix}")
    if missing := [
        f"the input {name} is missing. Add --input {name}=VALUE, where VALUE is "
        + literals.describe(variables[name].type)
        for name in names
        if name not in given and not literals.is_optional(variables[name].type)
    ]:
        raise ConfigError("\n".join(missing))
    found = LiteralMap()
    for name in names:
        value, kind = given.get(name), variables[name].type
        if isinstance(value, Literal):
            literals.check(value, kind, name)
            found.literals[name].CopyFrom(value)
            continue
        try:
            literals.fill(found.literals[name], value, kind, name)
        except (RecursionError, DecodeError, MsgpackEncodeError):
            raise ConfigError(f"the input {name} is nested too deeply. Flatten it") from None
    return found


def _from_flags(flags: Sequence[str]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for flag in flags:
        name, equals, value = flag.partition("=")
        if not (name and equals):
            raise ConfigError(f"--input is {flag[:60]!r}, but should be NAME=VALUE")
        if name in given:
            raise ConfigError(f"--input {name} is given twice. A list is written {name}=[1,2]")
        given[name] = values.FlagValue(value)
    return given


def _from_file(file: str) -> dict[str, Any]:
    data = read_at_most(file, LARGEST_MESSAGE)
    if not file.lower().endswith(".pb"):
        return values.mapping(file, data)
    try:
        return dict(LiteralMap.FromString(data).literals)
    except DecodeError:
        raise ConfigError(
            f"{file} is damaged, or is not a LiteralMap. Give --inputs an inputs.pb, YAML or JSON"
        ) from None
