"""Asks the scheduler to follow our plan, for a gang that it has stranded before.

It spreads pods, so it can put a gang's small pods on the only nodes that would hold its large ones,
and would do so again on every attempt. A preference is enough to stop that, and unlike a
requirement it lets a pod be replaced elsewhere.
"""

from collections.abc import Sequence

from controller import Json
from reconcilers.admission.nodes import HOSTNAME

_WEIGHT = 100  # the most that a preference can have


def steer(spec: Json, hosts: Sequence[Sequence[str]], number: int) -> None:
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
