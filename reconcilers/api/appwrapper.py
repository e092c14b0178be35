"""The AppWrapper as it is stored: MCAD's `v1beta1`, with a few more fields in its status.

Limits stand in the schema and not in the models. The server then refuses a bad new object, and we
can still read, fail and finalize one that was stored under MCAD's laxer schema.
"""

from enum import StrEnum
from typing import Annotated, Any, TypeAlias

from pydantic import ConfigDict, Field, WithJsonSchema

from controller import Column, Condition, Json, Model, Resource, Time
from controller.manifests import Rule
from mappers.labels import ABORT, SUSPENDED, mcad_run, run_id
from reconcilers.api.codes import WrapperState, WrapperStep
from reconcilers.api.job import NAME_TOO_LONG, Int32, QueueStatus, with_rule
from reconcilers.times import seconds

DISPATCHER_FINALIZER = "workload.codeflare.dev/finalizer_dispatcher"
RUNNER_FINALIZER = "workload.codeflare.dev/finalizer_runner"
LEGACY_FINALIZER = "workload.codeflare.dev/finalizer"
SERIALIZED_STATUS = "appwrapper.mcad.ibm.com/serializedStatus"

_MOST_ITEMS = 2000  # about as many small pods as fit into one stored object
_OPEN: Json = {"x-kubernetes-preserve-unknown-fields": True}
_NUMBER = r"([0-9]+(\.[0-9]*)?|\.[0-9]+)"
_UNSIGNED = rf"{_NUMBER}([KMGTPE]i|[numkMGTPE]|[eE][+-]?{_NUMBER})?"
_QUANTITY: Json = {
    "anyOf": [{"type": "integer"}, {"type": "string"}],
    "pattern": rf"^[+-]?{_UNSIGNED}$",
    "x-kubernetes-int-or-string": True,
}

Int64: TypeAlias = Annotated[int, Field(json_schema_extra={"format": "int64"})]
Count: TypeAlias = Annotated[int, Field(json_schema_extra={"format": "int32", "minimum": 0})]
Slope: TypeAlias = Annotated[Any, WithJsonSchema(_QUANTITY)]
# A CEL rule could say "must not be negative", but inside unbounded lists the server finds any rule
# too costly.
Amount: TypeAlias = Annotated[
    Any, WithJsonSchema(_QUANTITY | {"minimum": 0, "pattern": rf"^\+?{_UNSIGNED}$"})
]
Unread: TypeAlias = Annotated[Any, WithJsonSchema({"type": "object", **_OPEN})]


class Role(StrEnum):
    DISPATCHER = "Dispatcher"
    RUNNER = "Runner"


class Ending(StrEnum):
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    DELETED = "Deleted"


class PodResources(Model):
    """What a number of identical pods need."""

    replicas: Count
    """How many pods."""
    requests: dict[str, Amount]
    """For each pod. Quantities such as 500m or 4Gi, and none negative."""
    limits: dict[str, Amount] | None = None
    """For each pod. They count against quotas if admission.demand is declared."""


class Item(Model):
    """One wrapped resource."""

    generictemplate: Json | None = Field(
        default=None, json_schema_extra={"x-kubernetes-embedded-resource": True}
    )
    """The object to create, in the AppWrapper's namespace."""
    custompodresources: list[PodResources] | None = None
    """The capacity that it needs, if that is more than its pod templates show."""
    completionstatus: str | None = None
    """Comma-separated keys. It is complete when the type of a true condition contains one."""
    replicas: Count | None = None
    """Ignored."""
    allocated: Int32 | None = None
    """Ignored."""
    minavailable: Int32 | None = None
    """Ignored."""
    priority: Int32 | None = None
    """Ignored."""
    priorityslope: Slope = None
    """Ignored."""


class WrappedResources(Model):
    """The wrapped resources."""

    generic_items: list[Item] = Field(
        default_factory=list, alias="GenericItems", json_schema_extra={"maxItems": _MOST_ITEMS}
    )
    """They are created in this order, and deleted together."""
    legacy_items: Annotated[
        list[Unread],
        Rule("size(self) == 0", "Items is no longer supported: use GenericItems instead"),
    ] = Field(default_factory=list, alias="Items")
    """Must be empty. Use GenericItems."""


class Requeuing(Model):
    """When to give up on an attempt, and what happens then."""

    time_in_seconds: Int64 = 270
    """How long after their creation minAvailable pods are expected."""
    force_deletion_time_in_seconds: Int64 = 570
    """How long a deletion may take before it is forced. 0 or less never forces it."""
    pause_time_in_seconds: Int64 = 90
    """How long to wait after a requeue. It doubles with each early failure in a row."""
    max_num_requeuings: Count = 0
    """How many restarts are allowed. 0 means any number: for none, use the annotation
    workload.codeflare.dev.appwrapper/retryLimit."""
    growth_type: str = "exponential"
    """Ignored."""
    initial_time_in_seconds: Int64 | None = None
    """Ignored."""
    max_time_in_seconds: Int64 = 0
    """Ignored."""
    num_requeuings: Int32 = 0
    """Ignored."""


class DispatchDuration(Model):
    """Ignored."""

    expected: Int32 | None = None
    limit: Int32 | None = None
    overrun: bool | None = None


class SchedulingSpec(Model):
    """How the wrapped resources are monitored."""

    min_available: Int32 | None = None
    """How many pods must be running or have succeeded. The default is all, and 0 expects one. A
    negative number turns off monitoring, clean-up on failure, and completion by pod count."""
    requeuing: Requeuing = Field(default_factory=Requeuing)
    node_selector: dict[str, str] | None = None
    """Ignored."""
    dispatch_duration: DispatchDuration | None = None


class AppWrapperSpec(Model):
    """What to run, and how."""

    model_config = ConfigDict(json_schema_extra={"required": ["resources"]})

    priority: Int32 | None = None
    """Higher goes first. The default is 0."""
    resources: WrappedResources = Field(default_factory=WrappedResources)
    scheduling_spec: SchedulingSpec = Field(default_factory=SchedulingSpec)
    priorityslope: Slope = None
    """Ignored."""
    selector: Unread = None
    """Ignored."""
    service: Unread = None
    """Ignored."""


class Transition(Model):
    """One change of state or step."""

    time: Time
    controller: str | None = None
    """Dispatcher or Runner."""
    state: str
    step: str | None = None
    reason: str | None = None


class EndedItem(Model):
    """How one item ended."""

    kind: str
    name: str
    outcome: str
    """Succeeded, Failed or Deleted."""
    reason: str | None = None
    pods: Int32 | None = None
    """How many of its pods succeeded. They still count once they are removed."""


class AppWrapperStatus(QueueStatus):
    """Where the AppWrapper is in its life."""

    state: str | None = None
    """Pending, Running, Completed or Failed."""
    step: str | None = None
    """Empty when idle, else dispatching, accepting, creating, created, deleting or deleted."""
    restarts: Int32 = 0
    """How many times it was requeued for a failure."""
    attempt: Int32 | None = None
    """How many times Moorage has dispatched it."""
    dispatch_timestamp: Time | None = None
    """When it was last dispatched."""
    requeue_timestamp: Time | None = None
    """When it was last requeued."""
    transitions: list[Transition] = Field(default_factory=list)
    """The last 20 transitions."""
    transition_count: Int32 | None = None
    """How many transitions there were in all."""
    conditions: list[Condition] = Field(default_factory=list)
    """Pending says why it waits. The others are there only while they are true."""
    ended_items: list[EndedItem] | None = None
    """The items that have ended in this attempt."""
    needs_all_pods: bool | None = None
    """Whether this attempt, if it has no minAvailable, is whole only with all of its pods."""
    resources_digest: str | None = None
    """Of the resources as they were admitted. An edit changes nothing for a running attempt."""
    cluster: str | None = None
    """On a hub: the cluster that it was last dispatched to."""
    origin_uid: str | None = None
    """The UID of the AppWrapper on the hub, which its copy's pods are labelled by."""
    adopted: list[str] | None = None
    """If MCAD began this attempt: for each item, the name of its object, or nothing."""
    canrun: bool | None = None
    """True while Running. For clients of MCAD v1, as are the four counts."""
    queuejobstate: str | None = None
    """The same as `state`. codeflare-sdk reads it wherever it finds `canrun`."""
    pending: Int32 | None = None
    """Pods that have not started."""
    running: Int32 | None = None
    """Pods that are running."""
    failed: Int32 | None = None
    """Pods that have failed."""
    succeeded: Int32 | None = Field(default=None, alias="Succeeded")
    """Pods that have succeeded."""


class AppWrapper(
    Resource,
    api_version="workload.codeflare.dev/v1beta1",
    columns=[
        Column("Status", ".status.state"),
        Column("Restarts", ".status.restarts", "integer"),
        Column("Reason", '.status.conditions[?(@.status=="True")].reason'),
        Column("Age", ".metadata.creationTimestamp", "date"),
        Column("Message", '.status.conditions[?(@.status=="True")].message', priority=1),
    ],
):
    """A group of resources that is queued, admitted, watched, and requeued or failed as one."""

    model_config = with_rule(
        "oldSelf.hasValue() || size(self.metadata.name) <= 63", NAME_TOO_LONG, optionalOldSelf=True
    )

    spec: AppWrapperSpec = Field(default_factory=AppWrapperSpec)
    status: AppWrapperStatus = Field(default_factory=AppWrapperStatus)

    @property
    def position(self) -> tuple[str, str]:
        return self.status.state or WrapperState.NEW, self.status.step or WrapperStep.IDLE

    @property
    def asks_to_suspend(self) -> bool:
        return self.metadata.annotations.get(SUSPENDED) == "true"

    @property
    def asks_to_abort(self) -> bool:
        return self.metadata.annotations.get(ABORT) == "true"

    @property
    def last_transition_at(self) -> float:
        return seconds(self.status.transitions[-1].time if self.status.transitions else None)

    @property
    def items(self) -> list[Item]:
        return self.spec.resources.generic_items

    @property
    def min_available(self) -> int:
        return self.spec.scheduling_spec.min_available or 0

    @property
    def requeuing(self) -> Requeuing:
        return self.spec.scheduling_spec.requeuing

    @property
    def endings(self) -> dict[tuple[str, str], EndedItem]:
        """By kind and name."""
        return {(ended.kind, ended.name): ended for ended in self.status.ended_items or ()}

    @property
    def run(self) -> str:
        """The label value of the current or last attempt."""
        attempt = self.status.attempt
        return self._run(attempt) if attempt else mcad_run(self.metadata.name)

    @property
    def next_run(self) -> str:
        return self._run((self.status.attempt or 0) + 1)

    def _run(self, attempt: int) -> str:
        return run_id(self.status.origin_uid or self.metadata.uid, attempt)
