"""The decisions on single pods: which node one at its gate gets, and what follows a refusal."""

from collections.abc import Iterator
from dataclasses import replace

from controller import Key
from reconcilers.admission.claims import Evict, Place, Replace, Stage
from reconcilers.admission.gangs import Gang
from reconcilers.admission.scheduler.snapshot import Snapshot
from reconcilers.admission.shapes import PodInfo, PodSetInfo, Shape, TopologyLabels
from reconcilers.admission.state import ClusterState
from reconcilers.api.codes import RequeueReason

_LONGEST_QUOTE = 300  # characters, of the scheduler's message


def open_gates(snapshot: Snapshot) -> Iterator[tuple[Key, Place]]:
    """For the pods that were promised a node and have one, and those that are not ours to place."""
    state = snapshot.state
    for key in sorted(state.gated):
        gang = state.gang_of(key)
        if gang is None or not state.settings.pins_pods:
            yield key, Place()
        elif key in snapshot.nodes_at_gate and gang not in state.leaving:
            yield key, place_of(gang, *snapshot.nodes_at_gate[key])


def place_of(gang: Gang, pod: PodInfo, node: str) -> Place:
    """A webhook may have given the pod to another scheduler since its template was gated."""
    return Place(node, gang.may_pin(pod, [node])) if pod.control.names_a_node else Place()


def answer_refusals(snapshot: Snapshot) -> Iterator[tuple[Key, Replace | Evict]]:
    """A pin cannot be undone, so the pod must go. The key is the pod's, or else its gang's.

    The scheduler has a while to think again, since its view of a node may trail ours.
    """
    state = snapshot.state
    for key in sorted(state.refused):
        gang, refusal = state.gang_of(key), state.pods[key].refusal
        if gang is None or refusal is None or gang in state.leaving:
            continue
        due = refusal.since + state.settings.stranded_after
        said = refusal.message.partition(" preemption: ")[0][:_LONGEST_QUOTE]
        cause = f"the scheduler refused the pod {key.name} on the node {refusal.pin}: {said}"
        if due > snapshot.now:
            snapshot.deadlines.append(due)
        elif refusal.is_replaceable:
            yield key, Replace(cause)
        elif gang.stage is Stage.ADMITTED:
            yield gang.claim.id, eviction_of(gang, cause)


def eviction_of(gang: Gang, cause: str) -> Evict:
    pins = {pod.refusal.pin for pod in gang.pods.values() if pod.refusal and pod.refusal.pin}
    return Evict(RequeueReason.STRANDED, cause, gang.refused_nodes | pins)


def growth_of(gang: Gang, state: ClusterState) -> Iterator[Gang]:
    """Each pod beyond what was admitted, as a gang of one in its job's place, under its own key."""
    namespace = gang.claim.id.namespace
    for key, gate, _ in state.outstanding[gang].growth:
        pod = state.resolver.pod(gate.template, namespace)._replace(charge=())  # it is charged
        claim = replace(
            gang.claim,
            id=key,
            stage=Stage.WAITING,
            since=gate.since,
            holding_since=gate.since + state.settings.hold_after,
            topology=TopologyLabels(),  # a required one is in the pod's node selector
        )
        shape = Shape((PodSetInfo(pod, 1, 1),))
        yield Gang(claim, shape, gang.priority, {}, 0.0, gang.age, refused_nodes=gang.refused_nodes)
