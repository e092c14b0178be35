"""The `array` block of a Task, and the pod of one member."""

import math
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from typing import Annotated, TypeAlias

from pydantic import ConfigDict, Field

from controller import Json, Model
from reconcilers.api import ranges
from reconcilers.api.job import BadSpec
from reconcilers.api.sweep import (
    LONGEST_VALUE,
    MOST_MEMBERS,
    MOST_PARAMETERS,
    MOST_ROWS,
    Sweep,
    stored_size,
)
from reconcilers.pods import POD
from reconcilers.task.array import parameters
from reconcilers.task.attempts import topology_of
from reconcilers.task.plugin import Attempt, Plugin
from reconcilers.task.plugins.pod import phase
from reconcilers.task.pod.base import base_pod

FINALIZER = "flyte/array"
MOST_RETRIES = 100  # with it, the counters of the largest array still fit into its status
_INDEX_VARIABLE = "FLYTE_K8S_ARRAY_INDEX"
_SAVED_A_SECOND = 50 * 1024  # bytes; that costs the API server about a tenth of a core
_RULES: Json = {
    "x-kubernetes-validations": [
        {
            "rule": "[has(self.size), has(self.grid), has(self.rows)].exists_one(given, given)",
            "message": "give one of size, grid and rows",
        },
        {
            "rule": "!has(self.minSuccesses) || !has(self.minSuccessRatio)",
            "message": "give minSuccesses or minSuccessRatio, not both",
        },
    ]
}

_Value: TypeAlias = Annotated[str, Field(max_length=LONGEST_VALUE)]
_Values: TypeAlias = Annotated[list[_Value], Field(min_length=1, max_length=MOST_MEMBERS)]
_Row: TypeAlias = Annotated[dict[str, _Value], Field(min_length=1, max_length=MOST_PARAMETERS)]


class ArrayConfig(Model):
    """Runs the container once for each index, which it finds in FLYTE_K8S_ARRAY_INDEX."""

    model_config = ConfigDict(json_schema_extra=_RULES)

    given_size: int | None = Field(default=None, alias="size", ge=0, le=MOST_MEMBERS)
    """The indexes are 0 to size - 1. Give this, grid or rows."""
    grid: dict[str, _Values] | None = Field(default=None, min_length=1, max_length=MOST_PARAMETERS)
    """The values of each parameter. Each combination is an index: the names are sorted, and the
    last varies fastest. The program finds lr in {{ .params.lr }} and in PARAM_LR."""
    rows: list[_Row] | None = Field(default=None, min_length=1, max_length=MOST_ROWS)
    """The parameters of each index. Every row has the same names."""
    parallelism: int | None = Field(default=None, ge=0, le=MOST_MEMBERS)
    """How many run at once. The default, 0, is as many as fit."""
    min_successes: int | None = Field(default=None, ge=0, le=MOST_MEMBERS)
    """How many must succeed. The default is all."""
    min_success_ratio: float | None = Field(default=None, ge=0, le=1)
    """The same, as a part of the indexes that run."""
    fail_fast: bool = True
    """Stop the others as soon as too many have failed."""
    indexes: str | None = Field(default=None, pattern=ranges.PATTERN, max_length=7 * MOST_MEMBERS)
    """Run only these, as in 7,90-95."""

    @cached_property
    def sweep(self) -> Sweep | None:
        return Sweep.of({"grid": self.grid, "rows": self.rows})

    @cached_property
    def size(self) -> int:
        return self.sweep.size if self.sweep else self.given_size or 0

    @cached_property
    def save_interval(self) -> float:
        """In seconds. At each write of the status, the API server works through all parameters."""
        return max(1.0, stored_size(self.grid, self.rows) / _SAVED_A_SECOND)

    def selection(self) -> list[range]:
        if self.indexes is None:
            return [range(self.size)]
        try:
            spans = ranges.parse(self.indexes)
        except ValueError as error:
            raise BadSpec(f"spec.array.indexes: {error}") from None
        if spans[-1].stop > self.size:
            raise BadSpec(
                f"spec.array.indexes: {spans[-1][-1]} is not below the size, {self.size}: "
                "indexes start at 0"
            )
        return spans

    def required(self, selected: int) -> int:
        if self.min_success_ratio is not None:  # by its decimal value: 0.6 of 5 is 3, not 4
            return math.ceil(Decimal(repr(self.min_success_ratio)) * selected)
        if (self.min_successes or 0) > selected:
            raise BadSpec(
                f"spec.array.minSuccesses: {self.min_successes} cannot be reached with "
                f"{selected} indexes: lower it"
            )
        return selected if self.min_successes is None else self.min_successes

    def check(self, attempt: Attempt) -> list[range]:
        """Returns the selection. Raises `BadSpec` for what only the whole Task shows."""
        if self.sweep and not attempt.task.status.step:  # one that runs has passed this before
            parameters.check(self.sweep, attempt.task)
        most = attempt.settings.array.max_array_job_size
        if self.size > most and not attempt.task.status.step:  # a new limit stops none that runs
            field = "rows" if self.rows else "grid" if self.grid else "size"
            raise BadSpec(f"spec.array.{field}: the limit here is {most}: split the array")
        if (attempt.task.spec.retries or 0) > MOST_RETRIES:
            raise BadSpec(f"spec.retries: the limit for an array is {MOST_RETRIES}")
        if topology_of(attempt.task):
            raise BadSpec(
                "an array cannot have a topology, since its members start one by one: "
                "remove it, and use a nodeSelector to choose their nodes"
            )
        spans = self.selection()
        self.required(sum(map(len, spans)))
        return spans


def member_of(array: Attempt, index: int, retry: int, *, interruptible: bool) -> Attempt:
    name = f"{array.name}-{index}" + (f"-{retry}" if retry else "")
    return replace(array, name=name, number=retry, index=index, interruptible=interruptible)


def build(config: ArrayConfig, attempt: Attempt) -> Json:
    """With no index, as for `moorage render`, the first member stands for all."""
    if attempt.index is None:
        first = config.check(attempt)[0].start
        attempt = member_of(attempt, first, 0, interruptible=attempt.interruptible)
    pod, settings = base_pod(attempt), attempt.settings.array
    assert attempt.index is not None
    if config.sweep or not attempt.task.has_started:
        parameters.add(pod, config.sweep.params(attempt.index) if config.sweep else {})
    ours = {_INDEX_VARIABLE: str(attempt.index), "BATCH_JOB_ARRAY_INDEX_VAR_NAME": _INDEX_VARIABLE}
    # First, so that the container's own variables can refer to the index.
    pod.primary["env"] = [{"name": name, "value": value} for name, value in ours.items()] + [
        each for each in pod.primary.get("env", ()) if each["name"] not in ours
    ]
    replacements = {
        "schedulerName": settings.scheduler,
        "nodeSelector": settings.node_selector,
        "tolerations": settings.tolerations,
    }
    pod.spec.update({field: value for field, value in replacements.items() if value})
    if settings.inject_finalizer:
        pod.metadata["finalizers"] = [FINALIZER]
    return pod.template()


# The name leaves room for `-99999-115`.
plugin = Plugin("array", ArrayConfig, POD, build, phase, longest_name=53)
