"""What the stored form of every kind of job has in common."""

from collections.abc import Mapping
from typing import Annotated, TypeAlias

from pydantic import ConfigDict, Field

from controller import Json, Model, Time
from mappers.labels import TIME_LIMIT
from reconcilers.settings import DURATION_PATTERN, parse_duration

Int32: TypeAlias = Annotated[int, Field(json_schema_extra={"format": "int32"})]
GoDuration: TypeAlias = Annotated[
    str, Field(json_schema_extra={"pattern": DURATION_PATTERN, "maxLength": 64})
]
NAME_TOO_LONG = "the name becomes a label value: shorten it to 63 characters"
TOPOLOGY_REQUIRED = "moorage.dev/topology-required"
TOPOLOGY_PREFERRED = "moorage.dev/topology-preferred"

_LabelKey: TypeAlias = Annotated[
    str,
    Field(
        json_schema_extra={
            "pattern": "^([a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?$",
            "maxLength": 317,
        }
    ),
]


def with_rule(rule: str, message: str, **options: bool) -> ConfigDict:
    """For a model's `model_config`: a CEL rule on the model as a whole."""
    validation: Json = {"rule": rule, "message": message, **options}
    return ConfigDict(json_schema_extra={"x-kubernetes-validations": [validation]})


class BadSpec(Exception):
    """The job can never run as it is written. Name the field, the cause and the fix."""


def annotated_time_limit(annotations: Mapping[str, str]) -> float:
    """In seconds. 0 is none. Raises `BadSpec`."""
    try:
        return parse_duration(annotations.get(TIME_LIMIT, "0"))
    except ValueError as error:
        raise BadSpec(f"the annotation {TIME_LIMIT}: {error}") from None


class Topology(Model):
    """Keeps a job's pods close together, such as in one rack."""

    required: _LabelKey | None = None
    """A node label. All pods run on nodes with one value of it."""
    preferred: _LabelKey | None = None
    """A node label. The pods run on nodes with as few values of it as capacity allows."""

    @classmethod
    def from_annotations(cls, annotations: Mapping[str, object]) -> "Topology | None":
        required, preferred = (
            str(annotations.get(name) or "").strip() or None
            for name in (TOPOLOGY_REQUIRED, TOPOLOGY_PREFERRED)
        )
        return cls(required=required, preferred=preferred) if required or preferred else None


class PodSetPlacement(Model):
    """The nodes for the pods of one template."""

    nodes: dict[str, Int32] | None = None
    """How many pods go on each. If this is absent, the scheduler chooses."""
    preferred: bool | None = None
    """Whether the scheduler may choose others."""


class Placement(Model):
    """Where an attempt was planned to run."""

    pod_sets: list[PodSetPlacement] = Field(default_factory=list)
    node_selector: dict[str, str] | None = None
    """The domain of a required topology."""


class QueueStatus(Model):
    """What the queue must remember of a job. The status of every kind has these fields."""

    started: bool | None = None
    """Whether all pods of this attempt have had a node. False if it ended before all ran."""
    hold_timestamp: Time | None = None
    """Since when it has had a reservation."""
    reserved_start: Time | None = None
    """By when that reservation first promised it a start."""
    time_limit_seconds: int | None = None
    """The one that this attempt was admitted with: its own, or its Queue's."""
    deadline: Time | None = None
    """When that runs out."""
    requeue_reason: str | None = None
    """Why its last attempt ended: Failure, SystemFailure, Preempted, Reclaimed, Stranded,
    NotStarted, Disrupted or Suspended."""
    early_failures: Int32 | None = None
    """How many attempts in a row have ended early. The pause before the next doubles with each."""
    disruptions: Int32 | None = None
    """How many attempts were ended by a drain, a lost node or the scheduler's preemption."""
    has_preempted: bool | None = None
    """Whether other jobs were evicted for this attempt."""
    may_preempt: bool | None = None
    """False from an early failure of an attempt that had preempted, until one has lasted."""
    remaining_pods: list[Int32] | None = None
    """For each pod template, how many pods may still run at once, if some have become fewer."""
    strandings: Int32 | None = None
    """How many times it was requeued because a pod could not have the node that was planned."""
    refused_nodes: list[str] | None = None
    """The latest nodes on which the scheduler has refused a pinned pod of it."""
    placement: Placement | None = None
    preferred_nodes: list[list[str]] | None = None
    """For each pod template, the nodes that it prefers, in case its pods cannot be pinned."""
