"""A container's requests and limits: names, defaults and caps."""

import re
from collections.abc import Mapping
from typing import Any

from controller import Json, Quantity
from reconcilers.api.job import BadSpec
from reconcilers.task.settings import PodSettings

FLYTE_NAMES = {"CPU": "cpu", "MEMORY": "memory", "EPHEMERAL_STORAGE": "ephemeral-storage"}
_DROPPED = ("storage", "STORAGE")  # Flyte has this resource, but a container cannot ask for it
_LEAST_MEMORY = Quantity("1M")  # No container starts with less than this.


def resource_name(name: str, settings: PodSettings) -> str:
    return settings.gpu_resource_name if name in ("gpu", "GPU") else FLYTE_NAMES.get(name, name)


def missing_unit(name: str, value: Any) -> str | None:
    """For `memory: 16` or `16m`, returns the rest of a sentence about its field."""
    if FLYTE_NAMES.get(name, name) != "memory":
        return None
    written = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,9})?)(m?)", str(value))
    if not written or not Quantity(0) < Quantity(written[0]) < _LEAST_MEMORY:
        return None
    number, unit = written[1], "thousandths of a byte" if written[2] else "bytes"
    meant = f"{number}Mi" if written[2] else f"{number}Gi or {number}Mi"
    return f"is {value}, which means {number} {unit}. Write {meant}"


def default_size(spec: Json, settings: PodSettings) -> dict[str, Quantity]:
    """For the primary container. What the pod asks for as a whole needs no default."""
    whole = spec.get("resources") or {}
    given = {name for side in ("requests", "limits") for name in whole.get(side) or ()}
    defaults = {"cpu": settings.default_cpus, "memory": settings.default_memory}
    return {name: each for name, each in defaults.items() if name not in given}


def remove_gpus(container: Json, settings: PodSettings) -> None:
    gpus = settings.gpu_resource_name, "nvidia.com/"  # the prefix is for MIG slices
    for side in ("requests", "limits"):
        quantities = container.get("resources", {}).get(side) or {}
        for name in list(quantities):
            if resource_name(name, settings).startswith(gpus):
                del quantities[name]


def apply_caps(
    container: Json,
    settings: PodSettings,
    field: str,
    defaults: Mapping[str, Quantity] | None = None,
) -> None:
    """Rewrites a container's resources in place, with Kubernetes' names and within the caps.

    With `defaults`, even empty ones, it gets both a request and a limit for each resource.
    """
    resources = container.pop("resources", {})
    requests, limits = (
        _quantities(resources.pop(side, None) or {}, settings, f"{field}.{side}")
        for side in ("requests", "limits")
    )
    if defaults is not None:
        requests = {name: each for name, each in defaults.items() if each} | limits | requests
        limits = requests | limits
    caps = {
        resource_name(name, settings): cap for name, cap in settings.max_resources.items() if cap
    }
    limits = _capped(limits, caps)
    requests = _capped(requests, caps | limits)
    for side, quantities in (("requests", requests), ("limits", limits)):
        if quantities:
            resources[side] = {name: str(quantities[name]) for name in sorted(quantities)}
    if resources:
        container["resources"] = resources


def _capped(quantities: dict[str, Quantity], caps: dict[str, Quantity]) -> dict[str, Quantity]:
    return {name: min(each, caps.get(name, each)) for name, each in quantities.items()}


def _quantities(written: Json, settings: PodSettings, field: str) -> dict[str, Quantity]:
    quantities: dict[str, Quantity] = {}
    for key, value in written.items():
        if value is None or key in _DROPPED:
            continue
        try:
            quantity = Quantity(value)
        except ValueError as error:
            raise BadSpec(f"{field}.{key}: {error}") from None
        if quantity.nano < 0:
            raise BadSpec(f"{field}.{key}: {value} is negative: ask for 0 or more")
        name = resource_name(key, settings)
        if quantity and quantities.setdefault(name, quantity) != quantity:
            raise BadSpec(f"{field}.{key}: {name} is given twice, under two names: remove one")
    return quantities
