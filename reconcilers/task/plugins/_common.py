"""What the plugins for distributed jobs share."""

from pydantic import Field

from controller import Json, Model
from reconcilers.task import Attempt, BasePod, Observation, Resources, base_pod
from reconcilers.task.pod.merge import PROBES

MAX_WORKERS = 10_000  # twice the nodes that Kubernetes supports, so that more is surely a typo
INT32_MAX = 2**31 - 1  # the operators' own fields hold no more
LINKED_PODS = 8  # every link is stored in the status
REPORT_LAG_S = 5.0  # how much later than one pod's kubelet another's may report an exit


class RoleConfig(Model):
    image: str | None = Field(default=None, min_length=1)
    """The default is the container's image."""
    resources: Resources | None = None
    """The resources of each pod. They replace all of the container's."""


class WorkersConfig(RoleConfig):
    replicas: int = Field(default=1, ge=1, le=MAX_WORKERS)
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


def wait_until(exited_at: float, patience: float, now: float) -> float | None:
    """When to stop waiting for news of other pods after an exit. None if that time has passed."""
    due = exited_at + patience
    return due if now < due < now + 2 * patience else None  # the node's clock may be far ahead


def job_of(seen: Observation) -> Json:
    """The observed object with its kind, which `workloads` needs and an observation may lack."""
    return seen.obj | {"apiVersion": seen.attempt.kind.api_version, "kind": seen.attempt.kind.name}
