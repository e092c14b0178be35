"""coordination.k8s.io/v1. A field that is not declared here is still read, kept and written."""

from datetime import UTC, datetime
from typing import Annotated, TypeAlias

from pydantic import AwareDatetime, Field, PlainSerializer

from controller._objects.models import Resource
from controller.k8s._parts import Part

__all__ = ["Lease", "LeaseSpec"]


def _rfc3339_micro(time: datetime) -> str:
    """The server refuses any other number of digits."""
    return time.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"


_MicroTime: TypeAlias = Annotated[AwareDatetime, PlainSerializer(_rfc3339_micro, when_used="json")]


class LeaseSpec(Part):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    acquire_time: _MicroTime | None = None
    renew_time: _MicroTime | None = None
    lease_transitions: int | None = None


class Lease(Resource, api_version="coordination.k8s.io/v1"):
    spec: LeaseSpec = Field(default_factory=LeaseSpec)
