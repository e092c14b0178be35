"""Settings from the environment: `appWrapper.someKey` is `MOORAGE_APP_WRAPPER_SOME_KEY`."""

import difflib
import re
from collections.abc import Collection, Mapping

from pydantic import BaseModel
from pydantic.alias_generators import to_snake
from pydantic.fields import FieldInfo

from controller._yaml import NotYaml, as_json, load
from controller.errors import ConfigError
from moorage._config.layer import SettingsLayer
from moorage._config.schema import leaves, types_in

_PREFIX = "MOORAGE_"
_FOR_TESTS = re.compile(r"MOORAGE_(REFERENCE|E2E_\w+)")
# The kubelet sets these in every pod, for each Service whose name begins with "moorage".
_SERVICE_LINK = re.compile(
    r".*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)"
)


def from_variables(model: type[BaseModel], environ: Mapping[str, str]) -> SettingsLayer:
    known = {
        _PREFIX + "_".join(map(to_snake, keys)).upper(): (keys, field)
        for keys, field in leaves(model)
    }
    layer = SettingsLayer()
    for name, text in sorted(environ.items()):
        if name in known:
            keys, field = known[name]
            if text.strip():  # Templates write an unset variable as an empty one.
                layer.set(keys, _value(name, text.strip(), field), name)
        elif name.startswith(_PREFIX) and not _has_another_use(name):
            [nearest] = difflib.get_close_matches(name.upper(), known, n=1, cutoff=0)
            raise ConfigError(f"{name}: no such setting. Unset it, or did you mean {nearest}?")
    return layer


def _has_another_use(name: str) -> bool:
    return bool(_FOR_TESTS.fullmatch(name) or _SERVICE_LINK.fullmatch(name))


def _value(name: str, text: str, field: FieldInfo) -> object:
    """Text stays text, for the model to convert, unless the setting holds several values."""
    containers = [
        each
        for each in types_in(field.annotation)
        if issubclass(each, Collection | BaseModel) and not issubclass(each, str)
    ]
    if containers and text.startswith(("[", "{")):
        try:
            return load(name, text, as_json).value
        except NotYaml:
            raise ConfigError(
                f"{name}: {text!r} is not valid YAML or JSON. Write [a, b] or {{key: value}}"
            ) from None
    if containers and not issubclass(containers[0], Mapping | BaseModel):
        return [item.strip() for item in text.split(",") if item.strip()]
    return text
