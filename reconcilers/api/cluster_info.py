"""MCAD's ClusterInfo as it is stored."""

from pydantic import Field

from controller import Model, Quantity, Resource, Time


class ClusterInfoSpec(Model):
    """Empty."""


class ClusterInfoStatus(Model):
    """The capacity for AppWrappers."""

    capacity: dict[str, Quantity] = Field(default_factory=dict)
    """What ready, schedulable nodes offer, less the requests of pods outside AppWrappers."""
    time: Time | None = None
    """When that last changed."""


class ClusterInfo(Resource, api_version="workload.codeflare.dev/v1beta1", plural="clusterinfo"):
    """Create one, and its status reports the capacity of the cluster."""

    spec: ClusterInfoSpec | None = None
    status: ClusterInfoStatus = Field(default_factory=ClusterInfoStatus)
