"""The queue: who starts where, who waits and why, and who must leave. It knows no kind of job."""

from reconcilers.admission.claims import (
    Admit,
    Claim,
    Decision,
    Enqueue,
    Evict,
    Extension,
    Place,
    Replace,
    Stage,
    Wait,
)
from reconcilers.admission.driver import (
    CLUSTER_WIDE,
    NAMESPACE,
    NODE,
    PERMISSIONS,
    SLICE_S,
    VOLUME_CLAIM,
    add_queue,
    add_teams,
    watch_nodes,
    watch_volume_claims,
)
from reconcilers.admission.multi_cluster import AnyQueue, MultiClusterQueue
from reconcilers.admission.nodes import node_info
from reconcilers.admission.pins import apply_placement, opening_patch
from reconcilers.admission.queue import AdmissionQueue
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.admission.shapes import Shape, TopologyLabels, declared_shape, shape_of
from reconcilers.admission.teams import Teams

__all__ = [
    "CLUSTER_WIDE",
    "NAMESPACE",
    "NODE",
    "PERMISSIONS",
    "SLICE_S",
    "VOLUME_CLAIM",
    "AdmissionQueue",
    "AdmissionSettings",
    "Admit",
    "AnyQueue",
    "Claim",
    "Decision",
    "Enqueue",
    "Evict",
    "Extension",
    "MultiClusterQueue",
    "Place",
    "Replace",
    "Shape",
    "Stage",
    "Teams",
    "TopologyLabels",
    "Wait",
    "add_queue",
    "add_teams",
    "apply_placement",
    "declared_shape",
    "node_info",
    "opening_patch",
    "shape_of",
    "watch_nodes",
    "watch_volume_claims",
]
