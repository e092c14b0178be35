"""The `admission` section of the settings."""

from typing import Literal

from pydantic import Field

from reconcilers.settings import Duration, Section


class AdmissionSettings(Section):
    demand: Literal["templates", "declared"] = "templates"
    """What a job needs. `declared` is MCAD's way, the sum of `custompodresources`, and turns
    `fit: nodes` into `total`."""
    fit: Literal["nodes", "total", "off"] = "nodes"
    """Whether each pod needs a node, or the job only the summed capacity, or neither."""
    placement: Literal["pinned", "scheduler"] = "pinned"
    """Whether pods go to the nodes that were planned for them, or the scheduler chooses."""
    order: Literal["fair", "priority"] = "fair"
    """Whether queues take turns by their shares, or all jobs stand in one order of priority."""
    usage_half_life: Duration = Field(default=168 * 3600.0, gt=0)
    """After how long past use counts half in a queue's share."""
    preemption: Literal["queue", "namespace", "cluster", "never"] = "queue"
    """Whose jobs of lower priority a waiting job may requeue. `cluster` implies `order: priority`,
    and `never` also turns reclaim off."""
    max_priority: dict[str, int] = Field(default_factory=dict)
    """The highest priority that counts, by namespace. `*` stands for all others."""
    hold_after: Duration = 600.0
    """How long a job waits before it reserves what it lacks."""
    hold_for: Duration = 3600.0
    """How long a reservation with no known start lasts at first. `0s` turns reservations off."""
    report_interval: Duration = 10.0
    """The least time between two writes of a QueueReport, or of a Queue's status."""
    stranded_after: Duration = 10.0
    """How long the scheduler may refuse a pinned pod, or a new gang's pod fit nowhere."""
    start_timeout: Duration = 30.0
    """How long a pod may fail to be created or scheduled before its job gives its capacity back.
    `0s` turns this off."""
    idle_timeout: Duration = 300.0
    """How long capacity is kept for a job with no pod on a node. `0s` is for ever."""
    release_timeout: Duration = 900.0
    """For how long the capacity of a job that is being deleted counts as about to be free."""
    tolerate_requested_resources: bool = False
    """Set this if the API server runs ExtendedResourceToleration, which lets a pod that asks for a
    device tolerate the taint of that name."""

    @property
    def effective_fit(self) -> Literal["nodes", "total", "off"]:
        return "total" if self.demand == "declared" and self.fit == "nodes" else self.fit

    @property
    def is_fair(self) -> bool:
        return self.order == "fair" and self.preemption != "cluster"

    @property
    def pins_pods(self) -> bool:
        return self.placement == "pinned" and self.effective_fit == "nodes"

    def capped(self, namespace: str, priority: int) -> int:
        return min(priority, self.max_priority.get(namespace, self.max_priority.get("*", priority)))
