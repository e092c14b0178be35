"""What the queue needs in pod templates: a label, and after a stranding a hint for the scheduler.

The scheduler spreads pods, so it can put a gang's small pods on the only nodes that would hold its
large ones, and would do so again on every attempt. A preference is enough to stop that, and unlike
a requirement it lets a pod be replaced elsewhere.
"""

from collections.abc import Iterable, Sequence

from controller import Json
from mappers.labels import POD_SET
from reconcilers.admission.nodes import HOSTNAME
from reconcilers.workloads import PodSet

_WEIGHT = 100  # the most that a preference can have


def mark_pod_sets(pod_sets: Iterable[PodSet], hosts: Sequence[Sequence[str]]) -> None:
    """Change a gang's templates in place. `hosts` are from its `Admit`, or empty."""
    for number, pod_set in enumerate(pod_sets):
        metadata = pod_set.template["metadata"] = pod_set.template.get("metadata") or {}
        # A wrong type here is for the server to report.
        if isinstance(metadata, dict) and isinstance(labels := metadata.get("labels") or {}, dict):
            metadata["labels"] = labels | {POD_SET: str(number)}
        if number < len(hosts) and hosts[number]:
            _steer(pod_set.template["spec"], hosts, number)


def _steer(spec: Json, hosts: Sequence[Sequence[str]], number: int) -> None:
    """Make a pod set prefer its own nodes, and avoid those planned for the gang's other pods."""
    own = hosts[number]
    others = sorted({host for theirs in hosts if theirs != own for host in theirs})
    affinity = spec["affinity"] = spec.get("affinity") or {}
    nodes = affinity["nodeAffinity"] = affinity.get("nodeAffinity") or {}
    field = "preferredDuringSchedulingIgnoredDuringExecution"
    preferences = nodes[field] = nodes.get(field) or []
    for operator, values in (("In", list(own)), ("NotIn", others)):
        if values:
            term = {"matchExpressions": [{"key": HOSTNAME, "operator": operator, "values": values}]}
            preferences.append({"weight": _WEIGHT, "preference": term})
