"""Counts the GPUs in a Task's spec. Building its pods would be too slow for a long list.

A test holds these counts to those of the plugins.
"""

from controller import Json
from moorage._jobs.gpus import of_resources


def gpus_of_task(spec: Json) -> int:
    """For an array, this is the count of one member."""
    primary, sidecars = spec.get("container") or {}, 0
    for container in ((spec.get("podTemplate") or {}).get("spec") or {}).get("containers") or ():
        if container.get("name") == spec.get("primaryContainer"):
            primary = container
        else:
            sidecars += of_resources(container.get("resources"))
    inherited = of_resources(primary.get("resources"))
    total = 0
    for role, may_inherit in _roles(spec):
        own = role.get("resources") or {}
        inherits = may_inherit and not (own.get("requests") or own.get("limits"))
        total += role.get("replicas", 1) * (
            sidecars + (inherited if inherits else of_resources(own))
        )
    return total


def _roles(spec: Json) -> list[tuple[Json, bool]]:
    """Returns each group of pods, and whether it gets the container's GPUs by default."""
    roles: list[Json] = [{}]
    if (mpi := spec.get("mpi")) is not None:
        return [(mpi.get("launcher", {}), False), (mpi.get("workers", {}), True)]
    if (pytorch := spec.get("pytorch")) is not None:
        roles = [{"replicas": pytorch.get("nodes", 1)}]
    elif (dask := spec.get("dask")) is not None:
        roles += dask.get("scheduler", {}), dask.get("workers", {})
    elif (ray := spec.get("ray")) is not None:
        roles = [ray.get("head", {}), *ray.get("workerGroups", ())]
    return [(role, True) for role in roles]
