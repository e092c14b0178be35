"""What is known of each kind that runs pods: its pod sets, and how to read its status.

To add a kind, add an entry to the table in `kinds`.
"""

from reconcilers.workloads.kinds import pod_sets, workload_of
from reconcilers.workloads.model import (
    Outcome,
    PodSet,
    RunState,
    Verdict,
    Workload,
    true_conditions,
)
from reconcilers.workloads.templates import is_pod_template, walk

__all__ = [
    "Outcome",
    "PodSet",
    "RunState",
    "Verdict",
    "Workload",
    "is_pod_template",
    "pod_sets",
    "true_conditions",
    "walk",
    "workload_of",
]
