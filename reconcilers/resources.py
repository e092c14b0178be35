"""Amounts of CPU, memory and devices, and what a pod needs of them."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, wraps
from typing import TypeAlias, TypeVar

import orjson

from controller import Json, Quantity

Amounts: TypeAlias = dict[str, int]
"""Thousandths of each resource, by its name. Zero is left out."""
ONE = 1000
GPU_RESOURCE = "/gpu([.].*)?$|^nvidia[.]com/mig-|^gpu[.]intel[.]com/(i915|xe)$"
"""Finds the names of whole, shared and partitioned GPUs. It means the same in CEL."""

T = TypeVar("T")
_SIZE_OF_POD = ("resources", "overhead", "activeDeadlineSeconds", "priorityClassName", "affinity")
_CACHED_SIZES, _MAX_KEY_BYTES = 1024, 4096


def amounts(quantities: Mapping[str, str | int | float] | None) -> Amounts:
    """Raises ValueError for a quantity that is malformed or negative."""
    parsed = {name: Quantity(value).milli for name, value in (quantities or {}).items()}
    for name, amount in parsed.items():
        if amount < 0:
            raise ValueError(f"{name} is negative: ask for 0 or more")
    return {name: amount for name, amount in parsed.items() if amount}


def clamp_quantities(*groups: dict[str, str] | None) -> None:
    """Replaces each quantity that only the API server accepts, such as `1e400`, by `8Ei`."""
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
    """Formats an amount as a user would write it: `500m cpu`, `4Gi memory`, `8 nvidia.com/gpu`."""
    return f"{quantity(name, amount)} {name}"


def quantity(name: str, amount: int) -> str:
    if name.endswith(("memory", "storage")) or name.startswith("hugepages-"):
        spellings = (Quantity.from_nano(amount * 10**6, binary=binary) for binary in (True, False))
        return min(map(str, spellings), key=len)
    return f"{amount}m" if amount % ONE else str(amount // ONE)


def once_for_each_size(compute: Callable[[Json], T]) -> Callable[[Json], T]:
    """Caches a function that depends only on the resources and the quota that a pod spec uses.

    A cluster has few sizes of pod, so many pods share each result. Callers must not change one.
    """

    @lru_cache(_CACHED_SIZES)
    def of_size(size: bytes) -> T:
        return compute(orjson.loads(size))

    @wraps(compute)
    def of_spec(spec: Json) -> T:
        try:
            size = orjson.dumps(_size_fields(spec))
        except orjson.JSONEncodeError:  # a spec from a YAML file may hold what JSON cannot
            return compute(spec)
        return of_size(size) if len(size) <= _MAX_KEY_BYTES else compute(spec)

    return of_spec


def size_of(spec: Json) -> bytes:
    """As JSON, the fields of a pod spec that say which resources and quota it uses."""
    return compact(orjson.dumps(_size_fields(spec)))


@lru_cache(_CACHED_SIZES)
def compact(encoded: bytes) -> bytes:
    """A copy that equal values share, and that lacks the spare capacity that orjson leaves."""
    return bytes(memoryview(encoded))


def _size_fields(spec: Json) -> Json:
    parts = {field: spec[field] for field in _SIZE_OF_POD if field in spec}
    for group in ("initContainers", "containers"):
        parts[group] = [
            {"resources": each.get("resources"), "restartPolicy": each.get("restartPolicy")}
            for each in spec.get(group) or ()
        ]
    return parts


@once_for_each_size
def pod_requests(spec: Json) -> Amounts:
    """What the scheduler reserves for a pod spec. A missing request defaults to the limit."""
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
        # A pod-level request replaces the containers' sum. Its limit counts only if they set none.
        total = read(spec) | total | amounts(pod_level.get(fields[-1]))
    overhead = amounts(spec.get("overhead"))
    return add(total, {k: v for k, v in overhead.items() if "requests" in fields or k in total})


def is_gpu(resource: str) -> bool:
    return re.search(GPU_RESOURCE, resource) is not None


def gpus_in(requests: Iterable[tuple[str, int]]) -> int:
    return sum(amount for name, amount in requests if is_gpu(name)) // ONE


def gpus_of(spec: Json) -> int:
    return gpus_in(pod_requests(spec).items())


def is_device(resource: str) -> bool:
    return "/" in resource


def scarcest(size: Mapping[str, int]) -> frozenset[str]:
    """What jobs of this size compete for: their devices, or else all that they request."""
    return frozenset(filter(is_device, size)) or frozenset(size.keys() - {"pods"} or size)
