"""From an assignment of pods to nodes, to the plan that a job stores."""

from collections import Counter
from dataclasses import replace
from itertools import islice

from reconcilers.admission.claims import Admit
from reconcilers.admission.gangs import Gang
from reconcilers.admission.nodes import HOSTNAME
from reconcilers.admission.requirements import quoted
from reconcilers.admission.scheduler.planner import Assignment
from reconcilers.admission.shapes import Control
from reconcilers.admission.state import ClusterState
from reconcilers.api.job import Placement, PodSetPlacement


def admission_of(gang: Gang, plan: Assignment, state: ClusterState) -> Admit:
    """Pod sets that are alike get their nodes in turn, so that neighbours stay neighbours."""
    time_limit = state.queue_of(gang).time_limit(gang.claim.time_limit)
    admit = Admit(has_preempted=gang.has_preempted, time_limit=time_limit)
    if state.settings.effective_fit != "nodes":
        return admit
    pins, topology = state.settings.pins_pods, gang.claim.topology
    slots = {
        pod: Counter({n: spread[n] for n in state.nodes.in_order(spread, topology)}).elements()
        for pod, spread in plan.nodes.items()
    }
    sets, hosts = [], []
    for each in gang.shape.sets:
        pod = each.pod
        nodes = dict(
            Counter(n for kind, size in each.pods for n in islice(slots.get(kind, ()), size))
        )
        if pins and pod.control.names_a_node:
            preferred = {} if gang.may_pin(pod, nodes) else {"preferred": True}
            sets.append(PodSetPlacement(nodes=nodes, **preferred))
        else:
            sets.append(PodSetPlacement())
        # An older CRD drops a gate without a word, so after a stranding every template gets a hint.
        needs_hint = gang.claim.strandings or (pins and pod.control is Control.HINT)
        hosts.append([state.nodes.values(HOSTNAME).get(n, n) for n in nodes] if needs_hint else [])
    domain = {"node_selector": dict(plan.node_selector)} if plan.node_selector else {}
    placement = Placement(pod_sets=sets, **domain) if pins or domain else None
    label = topology.preferred
    is_unknown = label and not state.nodes.values(label)
    warning = (
        f"no node has the label {quoted(label)} of its preferred topology" if is_unknown else ""
    )
    hostnames = hosts if any(hosts) else None
    return replace(admit, placement=placement, preferred_nodes=hostnames, warning=warning)
