"""What Dask and MPI have in common: pods that serve the user's program, and do not run it."""

from collections.abc import Iterable
from datetime import datetime

from pydantic import Field

from controller import Json, Model
from reconcilers.task import Attempt, BasePod, Phase, Resources, base_pod

MOST_WORKERS = 10_000  # twice the nodes that Kubernetes supports, so that more is surely a typo
PROBES = ("startupProbe", "readinessProbe", "livenessProbe")


class Role(Model):
    image: str | None = Field(default=None, min_length=1)
    """The default is the container's."""
    resources: Resources | None = None
    """For each pod. They replace the container's, whole."""


def serving_pod(
    attempt: Attempt, role: Role, container: str, *, interruptible: bool | None = None
) -> BasePod:
    """Without the user's command, and so without the probes that would wait for it in vain."""
    pod = base_pod(
        attempt, image=role.image, resources=role.resources, interruptible=interruptible
    ).as_role(container)
    for probe in PROBES:
        pod.primary.pop(probe, None)
    return pod


def name_of(obj: Json) -> str:
    return str(obj["metadata"]["name"])


def epoch(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def created_at(obj: Json) -> float:
    return epoch(obj["metadata"]["creationTimestamp"])


def next_recheck(phases: Iterable[Phase]) -> float | None:
    return min((each.recheck_at for each in phases if each.recheck_at), default=None)
