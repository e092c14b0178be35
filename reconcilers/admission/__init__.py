"""The queue: who starts, who waits and why, and who must leave. It knows claims, not kinds of job.

claims, shapes   what owners say, and what they are told
nodes, quotas    the cluster, as far as it matters here
ledger, gangs    the books: a function of the cluster's state, whatever the order of events
room, planner    whether a shape fits, and where
promises, admit  one pass over the books, with preemption, holds and explain
queue            not pure: it feeds the ledger and tells the owners
fleet            a queue for each of several clusters, behind the face of one
"""

from reconcilers.admission.claims import Admit, Claim, Decision, Evict, Stage, Wait
from reconcilers.admission.fleet import Fleet
from reconcilers.admission.nodes import usable_node
from reconcilers.admission.queue import NODE, PERMISSIONS, Queue, add_queue, watch_nodes
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.admission.shapes import Shape, declared_shape, shape_of
from reconcilers.admission.steering import mark_pod_sets

__all__ = [
    "NODE",
    "PERMISSIONS",
    "AdmissionSettings",
    "Admit",
    "Claim",
    "Decision",
    "Evict",
    "Fleet",
    "Queue",
    "Shape",
    "Stage",
    "Wait",
    "add_queue",
    "declared_shape",
    "mark_pod_sets",
    "shape_of",
    "usable_node",
    "watch_nodes",
]
