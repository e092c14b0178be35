"""Prints manifests as YAML that kubectl reads back unchanged."""

import re
from collections.abc import Iterable

import yaml

from controller._objects.kinds import Json

# PyYAML would leave such text unquoted, and kubectl would read it as a boolean or a number.
_AMBIGUOUS = r"[yYnN]|[-+]?(0[bBoOxX][0-9a-fA-F_]+|[0-9_.]+([eE][-+]?[0-9]+)?)"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        quoted = tag.endswith(":str") and re.fullmatch(_AMBIGUOUS, value)
        return super().represent_scalar(tag, value, "'" if quoted else style)


def to_yaml(objects: Iterable[Json]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, explicit_start=True, width=100)
