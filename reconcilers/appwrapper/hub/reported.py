"""For a hub with no spokes in its settings: as in MCAD, each ClusterInfo stands for a cluster."""

from controller import Event, Manager
from mappers.labels import ASSIGNED_CLUSTER
from reconcilers.admission import (
    AdmissionQueue,
    AdmissionSettings,
    MultiClusterQueue,
    Teams,
    add_queue,
)
from reconcilers.api.cluster_info import ClusterInfo
from reconcilers.resources import amounts


def reported_queue(
    manager: Manager, settings: AdmissionSettings, teams: Teams
) -> MultiClusterQueue:
    # An outside tool carries no status to a spoke, so the hub could not preempt a job there.
    fit = "off" if settings.fit == "off" else "total"
    settings = settings.model_copy(update={"fit": fit, "preemption": "never"})
    combined = MultiClusterQueue(settings, must_name=f"it needs the label {ASSIGNED_CLUSTER}")
    queues: dict[str, AdmissionQueue] = {}

    def on_report(event: Event) -> None:
        if (name := event.key.name) not in queues:
            queues[name] = add_queue(manager, settings, None, teams)
            combined.add(name, queues[name])
        capacity = (event.new or {}).get("status", {}).get("capacity")
        queues[name].set_total(amounts(capacity))
        combined.set_up(name, bool(capacity))

    manager.watch(ClusterInfo).subscribe(on_report)
    return combined
