"""The Queue and the QueueReport as they are stored."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field, WithJsonSchema

from controller import Column, Condition, Model, Quantity, Resource, Time
from controller.manifests import Rule
from reconcilers.api.job import GoDuration, Int32, with_rule

REPORT_NAME = "moorage"
JOBS_REPORTED = 100
"""How many of a namespace's waiting jobs its report lists."""
NODES_REPORTED = 1000
"""How many of a reservation's nodes a report lists."""

_Amount: TypeAlias = Annotated[
    Quantity,
    WithJsonSchema(
        {
            "anyOf": [{"type": "integer"}, {"type": "string"}],
            "x-kubernetes-int-or-string": True,
            "pattern": r"^[0-9]{1,15}(\.[0-9]{1,3})?(m|k|M|G|T|Ki|Mi|Gi|Ti)?$",
            "maxLength": 24,
            "minimum": 0,
        }
    ),
]
_Name: TypeAlias = Annotated[str, Field(min_length=1, max_length=317)]


_HAS_AN_AMOUNT = Rule("has(self.guarantee) || has(self.limit)", "give a guarantee, a limit or both")


class QueueQuota(Model):
    """How much of one resource a queue is sure to get, and may take."""

    # Kubernetes 1.30 ignores the maxLength of an int-or-string field, and so refuses a rule that
    # passes one to `quantity` as too costly. It does not overestimate a variable of `all`.
    model_config = with_rule(
        "!has(self.guarantee) || !has(self.limit) || "
        "[self.guarantee].all(g, [self.limit].all(l, "
        "!quantity(string(g)).isGreaterThan(quantity(string(l)))))",
        "the guarantee is above the limit: lower the guarantee, or raise the limit",
    )

    resource: _Name
    """As nodes offer it, such as nvidia.com/gpu."""
    node_selector: dict[str, str] | None = None
    """With this, only what is used on nodes with these labels counts."""
    guarantee: _Amount | None = None
    """A job that fits within this evicts the jobs of queues that are beyond their own."""
    limit: _Amount | None = None
    """The most that it may use at once. The default is all that is idle."""


class NamespaceRequirement(Model):
    """A test of one label."""

    key: _Name
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] | None = None


class NamespaceSelector(Model):
    """An empty one selects every namespace."""

    match_labels: dict[str, str] | None = None
    match_expressions: list[NamespaceRequirement] | None = None


class QueueSpec(Model):
    """The namespaces of a team, and its part of the cluster."""

    model_config = with_rule(
        "!has(self.defaultTimeLimit) || !has(self.maxTimeLimit) || "
        "duration(self.maxTimeLimit) == duration('0s') || "
        "duration(self.defaultTimeLimit) <= duration(self.maxTimeLimit)",
        "defaultTimeLimit is above maxTimeLimit: lower the one, or raise the other",
    )

    namespaces: list[_Name] | None = None
    """Their jobs and pods count for this Queue."""
    namespace_selector: NamespaceSelector | None = None
    """Selects further namespaces by their labels."""
    weight: float = Field(default=1, gt=0, le=1_000_000)
    """Busy queues share the cluster in proportion to their weights."""
    quotas: list[Annotated[QueueQuota, _HAS_AN_AMOUNT]] = Field(default_factory=list, max_length=32)
    min_run_time: GoDuration | None = None
    """How long one of its jobs runs before it may be evicted for another."""
    default_time_limit: GoDuration | None = None
    """For jobs that state none."""
    max_time_limit: GoDuration | None = None
    """A job that states a longer one is not admitted."""
    paused: bool = False
    """If true, nothing new is admitted."""


class QuotaUse(Model):
    """One of a queue's quotas, and how much of it is in use."""

    resource: str
    node_selector: dict[str, str] | None = None
    guarantee: Quantity | None = None
    limit: Quantity | None = None
    used: Quantity


class QueueStanding(Model):
    """Where a queue stands, over all of its namespaces."""

    weight: float = 1
    paused: bool | None = None
    quotas: list[QuotaUse] = Field(default_factory=list)
    used: dict[str, Quantity] = Field(default_factory=dict)
    """What its pods hold, and what its admitted jobs are owed."""
    share: float = 0
    """Its dominant share of the cluster, now and lately, from 0 to 1. The queue in which this is
    lowest for its weight goes next."""
    waiting_jobs: Int32 = 0


class QueueState(QueueStanding):
    """What the manager reports of a Queue."""

    namespaces: list[str] = Field(default_factory=list)
    """The first 100 of those that are its own."""
    guarantee_summary: str | None = None
    """Its guarantees in words, for kubectl get."""
    use_summary: str | None = None
    """Its use in words, for kubectl get."""
    conditions: list[Condition] = Field(default_factory=list)
    """Ready is false, and Overcommitted is true, when an administrator should look."""


class Queue(
    Resource,
    api_version="moorage.dev/v1alpha1",
    namespaced=False,
    columns=(
        Column("Weight", ".spec.weight", "number"),
        Column("Guarantee", ".status.guaranteeSummary"),
        Column("Use", ".status.useSummary"),
        Column("Share", ".status.share", "number"),
        Column("Waiting", ".status.waitingJobs", "integer"),
        Column("Ready", '.status.conditions[?(@.type=="Ready")].reason'),
        Column("Age", ".metadata.creationTimestamp", "date"),
    ),
):
    """A team's part of the cluster. A namespace that no Queue names is a queue of its own."""

    spec: QueueSpec
    status: QueueState = Field(default_factory=QueueState)


class ReportedQueue(QueueStanding):
    """The queue of a report's namespace."""

    name: str


class ReportedUsage(Model):
    """What a namespace has used. `held` has not changed since `asOf`, and counts on from there."""

    as_of: Time
    held: dict[str, float] = Field(default_factory=dict)
    """The requests of its pods that have a node. Memory is always in bytes."""
    recent: dict[str, float] = Field(default_factory=dict)
    """The average of `held` over time, in which the past counts less by a half-life."""
    hours: dict[str, dict[str, float]] = Field(default_factory=dict)
    """Resource-hours for each of the last 90 days, in UTC, and then by resource."""


class WaitingJob(Model):
    """A job's place in the order of the whole cluster."""

    kind: str
    name: str
    position: Int32
    """1 is the next to be tried. An array counts as one job."""
    priority: int
    """The one that counts, after admission.maxPriority."""
    ahead_in_queue: Int32 = 0
    """How many of the jobs before it are of its own queue."""
    behind: str | None = None
    """The nearest job before it in its own namespace, as Kind/name."""
    estimated_start: Time | None = None
    """If the jobs ahead run to their time limits, and no others go before it."""
    no_estimate: Literal["NoTimeLimit", "CannotStart", "TooFarBack"] | None = None
    """Why there is none: a job ahead has no time limit, waiting cannot help this one, or too many
    are ahead."""


class ReservedNodes(Model):
    """The nodes that are kept for a waiting job."""

    kind: str
    name: str
    nodes: list[str]
    """The first 1,000, by name."""


class QueueReport(
    Resource,
    api_version="moorage.dev/v1alpha1",
    columns=(
        Column("Queue", ".queue.name"),
        Column("Share", ".queue.share", "number"),
        Column("Waiting", ".waitingJobs", "integer"),
    ),
):
    """What a namespace may know of the queue. Only the manager writes it."""

    queue: ReportedQueue
    usage: ReportedUsage | None = None
    waiting_jobs: Int32 = 0
    """Of this namespace."""
    waiting: list[WaitingJob] = Field(default_factory=list)
    """The first 100 of its waiting jobs."""
    reservations: list[ReservedNodes] | None = None
    """Those of its waiting jobs that have reserved nodes."""
