"""What a gang, a plan or a whole cluster counts for against the queues."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from reconcilers.admission.gangs import Demand, Gang
from reconcilers.admission.queues import Labels
from reconcilers.admission.shapes import PodInfo, Requests
from reconcilers.admission.state import ClusterState, Pausable
from reconcilers.resources import Amounts, add

_Pods: TypeAlias = Iterator[tuple[Requests, int, Labels]]


def use_by_queue(state: ClusterState, now: float) -> Pausable[dict[str, Amounts]]:
    """Every pod that has a node counts, ours or not, and so does what admitted gangs are owed."""
    use: dict[str, Amounts] = defaultdict(dict)
    for namespace, total in state.held.items():
        queue = state.queues.of(namespace)
        by_node = state.held_on_nodes[namespace].items()
        pods = ((tuple(amounts.items()), 1, _labels(state, node)) for node, amounts in by_node)
        is_by_type = any(quota.selector for quota in queue.quotas)
        add(use[queue.name], queue.counted(pods) if is_by_type else total)
        yield
    for gang in state.outstanding:
        queue = state.queue_of(gang)
        add(use[queue.name], queue.counted(_owed(state, gang, now)))
        yield
    return {name: amounts for name, amounts in use.items() if amounts}


def use_of_gang(state: ClusterState, gang: Gang, now: float) -> Amounts:
    placed = [(p.requests, 1, _labels(state, p.node)) for p in gang.pods.values() if p.node]
    return state.queue_of(gang).counted([*placed, *_owed(state, gang, now)])


def pods_of_demand(
    state: ClusterState, demand: Demand, nodes: Mapping[PodInfo, Counter[str]]
) -> _Pods:
    """A pod with no planned node counts for a type of node only if it accepts no other."""
    for pod, count in demand.unbound.items():
        planned = nodes.get(pod, Counter())
        yield from ((pod.requests, n, _labels(state, node)) for node, n in planned.items())
        if (others := count - planned.total()) > 0:
            yield pod.requests, others, pod.constraints.required_labels()
    yield (*demand.extra.items(),), 1, {}
    yield demand.later_extra, 1, {}


def _owed(state: ClusterState, gang: Gang, now: float) -> _Pods:
    if owed := state.outstanding.get(gang):
        if now < gang.lapses_at(state.settings.idle_timeout):
            yield from pods_of_demand(state, owed.demand, owed.planned)
        for _, gate, node in owed.gated:
            yield gate.template.pod.requests, 1, _labels(state, node)


def _labels(state: ClusterState, node: str) -> Labels:
    return found.labels if (found := state.nodes.known.get(node)) else {}
