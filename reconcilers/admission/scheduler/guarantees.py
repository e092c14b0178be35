"""Whether a gang fits within the guarantee of its queue, and on which nodes."""

from collections.abc import Set

from reconcilers.admission.gangs import Gang
from reconcilers.admission.scheduler.planner import Barred
from reconcilers.admission.scheduler.snapshot import Snapshot


def within_guarantee(snapshot: Snapshot, gang: Gang) -> Barred | None:
    """The nodes that it must keep off to stay within it. None if it cannot."""
    queue, nodes = snapshot.state.queue_of(gang), snapshot.state.nodes.usable
    use = snapshot.use_soon(queue) if queue.guarantees else None
    if use is None or not (covering := queue.covering(gang.shape.size(), use)):
        return None
    barred: dict[str, Set[str]] = {}
    for quotas in (each for each in covering if all(quota.selector for quota in each)):
        inside = (name for name in nodes if any(q.covers(nodes[name].labels) for q in quotas))
        barred[quotas[0].resource] = nodes.keys() - inside
    return Barred(barred)
