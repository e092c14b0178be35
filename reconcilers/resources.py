"""Amounts of CPU, memory and devices, and what a pod needs of them."""

from collections.abc import Callable, Mapping
from functools import lru_cache, wraps
from typing import TypeAlias, TypeVar

import orjson

from controller import Json, Quantity

Amounts: TypeAlias = dict[str, int]
"""Thousandths of each resource, by its name. Zero is left out."""
ONE = 1000

T = TypeVar("T")
_SIZE_OF_POD = ("resources", "overhead", "activeDeadlineSeconds", "priorityClassName", "affinity")
_SIZES_KEPT, _LONGEST_SIZE = 1024, 4096  # and bytes of each


def amounts(quantities: Mapping[str, str | int | float] | None) -> Amounts:
    """Raises ValueError for a quantity that is malformed or negative."""
    parsed = {name: Quantity(value).milli for name, value in (quantities or {}).items()}
    for name, amount in parsed.items():
        if amount < 0:
            raise ValueError(f"{name} is negative: ask for 0 or more")
    return {name: amount for name, amount in parsed.items() if amount}


def tame(*groups: dict[str, str] | None) -> None:
    """The server accepts `1e400` and we do not. Replace such quantities by the largest."""
    for quantities in filter(None, groups):
        for name, value in quantities.items():
            try:
                Quantity(value)
            except ValueError:
                quantities[name] = "8Ei"


def add(total: Amounts, part: Mapping[str, int], times: int = 1) -> Amounts:
    """Add `part` to `total`, in place."""
    for name, amount in part.items():
        if value := total.get(name, 0) + amount * times:
            total[name] = value
        else:
            total.pop(name, None)
    return total


def larger(first: Mapping[str, int], second: Mapping[str, int]) -> Amounts:
    return {name: max(first.get(name, 0), second.get(name, 0)) for name in {**first, **second}}


def show(name: str, amount: int) -> str:
    """As a user would write it: `500m cpu`, `4Gi memory`, `8 nvidia.com/gpu`."""
    return f"{quantity(name, amount)} {name}"


def quantity(name: str, amount: int) -> str:
    if name.endswith(("memory", "storage")) or name.startswith("hugepages-"):
        spellings = (Quantity.from_nano(amount * 10**6, binary=binary) for binary in (True, False))
        return min(map(str, spellings), key=len)
    return f"{amount}m" if amount % ONE else str(amount // ONE)


def once_for_each_size(compute: Callable[[Json], T]) -> Callable[[Json], T]:
    """For a function of the room and quota that a pod spec takes, and of nothing else in it.

    A cluster has a few sizes of pod, so its pods can share the results. Do not change them.
    """

    @lru_cache(_SIZES_KEPT)
    def of_size(size: bytes) -> T:
        return compute(orjson.loads(size))

    @wraps(compute)
    def of_spec(spec: Json) -> T:
        parts = {field: spec[field] for field in _SIZE_OF_POD if field in spec}
        for group in ("initContainers", "containers"):
            parts[group] = [
                {"resources": each.get("resources"), "restartPolicy": each.get("restartPolicy")}
                for each in spec.get(group) or ()
            ]
        try:
            size = orjson.dumps(parts)
        except orjson.JSONEncodeError:  # from a YAML file
            return compute(spec)
        return of_size(size) if len(size) <= _LONGEST_SIZE else compute(spec)

    return of_spec


@once_for_each_size
def pod_requests(spec: Json) -> Amounts:
    """What the scheduler sets aside for a pod or a template. A limit stands in for a request."""
    return _pod_total(spec, ("limits", "requests"))


def pod_limits(spec: Json) -> Amounts:
    return _pod_total(spec, ("limits",))


def _pod_total(spec: Json, fields: tuple[str, ...]) -> Amounts:
    def read(holder: Json) -> Amounts:
        resources = holder.get("resources") or {}
        return amounts({k: v for field in fields for k, v in (resources.get(field) or {}).items()})

    # Init containers run one at a time, beside the sidecars that were started before them.
    running: Amounts = {}
    peak: Amounts = {}
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            add(running, read(container))
        else:
            peak = larger(peak, add(read(container), running))
    for container in spec.get("containers") or ():
        add(running, read(container))
    total = larger(peak, running)
    if pod_level := spec.get("resources"):
        # The pod's own figure replaces the containers'. Its limit counts only if they are silent.
        total = read(spec) | total | amounts(pod_level.get(fields[-1]))
    overhead = amounts(spec.get("overhead"))
    return add(total, {k: v for k, v in overhead.items() if "requests" in fields or k in total})
