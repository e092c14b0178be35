"""The queue: who starts, who waits and why, and who must leave. It knows no kind of job."""

from reconcilers.admission.claims import Admit, Claim, Decision, Evict, Stage, Wait
from reconcilers.admission.driver import NODE, PERMISSIONS, add_queue, watch_nodes
from reconcilers.admission.multi_cluster import AnyQueue, MultiClusterQueue
from reconcilers.admission.nodes import usable_node
from reconcilers.admission.queue import Queue
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.admission.shapes import Shape, declared_shape, shape_of
from reconcilers.admission.steering import mark_pod_sets

__all__ = [
    "NODE",
    "PERMISSIONS",
    "AdmissionSettings",
    "Admit",
    "AnyQueue",
    "Claim",
    "Decision",
    "Evict",
    "MultiClusterQueue",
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
