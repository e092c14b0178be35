"""What is known of each kind that runs pods: its pod sets, and how to read its status.

To add a kind, add an entry to the table in `kinds`.
"""

from reconcilers.workloads.kinds import pod_sets, progress_of, resume, workload_of
from reconcilers.workloads.model import (
    Outcome,
    PodSet,
    Progress,
    RunState,
    Verdict,
    Workload,
    true_conditions,
)
from reconcilers.workloads.pods import (
    JOB_TRACKING,
    is_replaced_if_deleted,
    is_unforeseen_label,
    rank_of,
)
from reconcilers.workloads.templates import is_pod_template, walk

__all__ = [
    "JOB_TRACKING",
    "Outcome",
    "PodSet",
    "Progress",
    "RunState",
    "Verdict",
    "Workload",
    "is_pod_template",
    "is_replaced_if_deleted",
    "is_unforeseen_label",
    "pod_sets",
    "progress_of",
    "rank_of",
    "resume",
    "true_conditions",
    "walk",
    "workload_of",
]
