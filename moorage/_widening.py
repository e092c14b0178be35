"""Adds to a new CRD every field that the installed one could store.

The API server prunes from every object what its CRD's schema does not name. A plugin that is
missing where `moorage install` runs, or an older version, must not cost a stored job its fields.
"""

import re
from copy import deepcopy

from controller import Json
from controller.errors import Error
from moorage.manifests import PRUNE

_OPEN, _RULES = "x-kubernetes-preserve-unknown-fields", "x-kubernetes-validations"
_ANYTHING: Json = {_OPEN: True}


def widened(ours: Json, installed: Json) -> tuple[Json, list[str]]:
    """Returns the CRD to apply, and the fields that it has only because the installed one does."""
    crd, widener = deepcopy(ours), _Widener(installed)
    stored = {each["name"]: each["schema"] for each in installed["spec"]["versions"]}
    for version in crd["spec"]["versions"]:
        if old := stored.get(version["name"]):
            widener.widen(version["schema"]["openAPIV3Schema"], old["openAPIV3Schema"], "")
    return crd, sorted(widener.kept)


def prunable(installed: Json) -> list[str]:
    """The fields that an administrator has given up, such as `spec.echo`."""
    listed = (installed["metadata"].get("annotations") or {}).get(PRUNE, "")
    return [each for each in listed.replace(" ", "").split(",") if each]


def how_to_prune(crd: Json, fields: list[str]) -> str:
    name = crd["metadata"]["name"]
    return f"kubectl annotate --overwrite crd {name} {PRUNE}={','.join(fields)}"


class _Widener:
    def __init__(self, installed: Json) -> None:
        self._installed = installed
        self._prunable = prunable(installed)
        self.kept: set[str] = set()

    def widen(self, ours: Json, stored: Json, path: str) -> None:
        """Changes `ours` in place."""
        if path in self._prunable or ("type" not in ours and ours.get(_OPEN)):
            return
        if stored.get("type") in ("object", "array") and stored["type"] != ours.get("type"):
            raise Error(
                f"{path} is an {stored['type']} in the CRD {self._installed['metadata']['name']}, "
                "and has another type here. Stored jobs could lose it, so nothing was changed.\n"
                "Use the cluster's version of Moorage and its plugins, or give that field up:\n"
                + how_to_prune(self._installed, [path])
            )
        if ours.get("type") == "object":
            self._widen_object(ours, stored, path)
        elif "items" in ours and (items := stored.get("items") or _unnamed(stored)):
            self.widen(ours["items"], items, path)

    def _widen_object(self, ours: Json, stored: Json, path: str) -> None:
        named, stored_named = ours.get("properties", {}), stored.get("properties", {})
        for name, field in named.items():
            if old := stored_named.get(name) or _unnamed(stored):
                self.widen(field, old, _join(path, name))
        lacking = {name: field for name, field in stored_named.items() if name not in named}
        if values := ours.get("additionalProperties"):
            for old in filter(None, (*lacking.values(), _unnamed(stored))):
                self.widen(values, old, path)
        elif not ours.get(_OPEN):
            if _unnamed(stored):
                ours[_OPEN] = True
                self.kept.add(path)
            self._keep(ours, stored, lacking, path)

    def _keep(self, ours: Json, stored: Json, lacking: Json, path: str) -> None:
        """Copies the lacking fields and the rules about them, such as that they are immutable."""
        kept = {name for name in lacking if _join(path, name) not in self._prunable}
        for name in kept:
            ours.setdefault("properties", {})[name] = deepcopy(lacking[name])
            self.kept.add(_join(path, name))
        for rule in stored.get(_RULES, ()):
            about = lacking.keys() & re.findall(r"\b(?:self|oldSelf)\.\??(\w+)", rule["rule"])
            if about and about <= kept and rule not in ours.get(_RULES, ()):
                ours.setdefault(_RULES, []).append(rule)


def _unnamed(schema: Json) -> Json | None:
    """Returns the schema of the keys that `schema` does not name, or None if they are pruned."""
    return schema.get("additionalProperties") or (_ANYTHING if schema.get(_OPEN) else None)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
