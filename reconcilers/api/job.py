"""What the stored form of every kind of job has in common."""

from typing import Annotated, TypeAlias

from pydantic import ConfigDict, Field

from controller import Json, Model, Time

Int32: TypeAlias = Annotated[int, Field(json_schema_extra={"format": "int32"})]
NAME_TOO_LONG = "the name becomes a label value: shorten it to 63 characters"


def with_rule(rule: str, message: str, **options: bool) -> ConfigDict:
    """For a model's `model_config`: a CEL rule on the model as a whole."""
    validation: Json = {"rule": rule, "message": message, **options}
    return ConfigDict(json_schema_extra={"x-kubernetes-validations": [validation]})


class BadSpec(Exception):
    """The job can never run as it is written. Name the field, the cause and the fix."""


class QueueStatus(Model):
    """What the queue must remember of a job. The status of every kind has these fields."""

    started: bool | None = None
    """Whether all pods of this attempt have had a node."""
    hold_timestamp: Time | None = None
    """Since when it has been holding back later jobs."""
    requeue_reason: str | None = None
    """Why its last attempt was evicted: Preempted or Stranded."""
    strandings: Int32 | None = None
    """How many times the scheduler found no node for a part of it."""
    preferred_nodes: list[list[str]] | None = None
    """After a stranding: for each pod template, the nodes that its pods are steered to."""
