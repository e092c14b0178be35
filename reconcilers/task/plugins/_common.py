"""What the plugins for Dask, MPI and Ray share."""

from pydantic import Field

from controller import Json, Model
from reconcilers.task import Attempt, BasePod, Observation, Resources, base_pod
from reconcilers.task.pod.merge import PROBES

_MAX_WORKERS = 10_000  # twice the nodes that Kubernetes supports, so that more is surely a typo
INT32_MAX = 2**31 - 1  # the operators' own fields hold no more


class RoleConfig(Model):
    image: str | None = Field(default=None, min_length=1)
    """The default is the container's image."""
    resources: Resources | None = None
    """The resources of each pod. They replace all of the container's."""


class WorkersConfig(RoleConfig):
    replicas: int = Field(default=1, ge=1, le=_MAX_WORKERS)
    """The number of workers."""


def supporting_pod(
    attempt: Attempt, role: RoleConfig, container: str, *, interruptible: bool | None = None
) -> BasePod:
    """A pod that does not run the user's command. It loses the probes, which would never pass."""
    pod = base_pod(
        attempt, image=role.image, resources=role.resources, interruptible=interruptible
    ).as_role(container)
    for probe in PROBES:
        pod.primary.pop(probe, None)
    return pod


def job_of(seen: Observation) -> Json:
    """The observed object with its kind, which `workloads` needs and an observation may lack."""
    return seen.obj | {"apiVersion": seen.attempt.kind.api_version, "kind": seen.attempt.kind.name}
