"""What is known of each kind that runs pods: its pod sets, and how to read its status.

To add a kind, add an entry to the table in `kinds`.
"""

from reconcilers.workloads.kinds import (
    UNSTARTED,
    has_fixed_template,
    is_suspended,
    pod_sets,
    progress_of,
    resume,
    set_suspended,
    verdict_of,
    workload_of,
)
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
    JOB_INDEX,
    JOB_TRACKING,
    is_replaced_if_deleted,
    is_unforeseen_label,
    rank_of,
)
from reconcilers.workloads.progress import index_ranges
from reconcilers.workloads.templates import is_pod_template, walk

__all__ = [
    "JOB_INDEX",
    "JOB_TRACKING",
    "UNSTARTED",
    "Outcome",
    "PodSet",
    "Progress",
    "RunState",
    "Verdict",
    "Workload",
    "has_fixed_template",
    "index_ranges",
    "is_pod_template",
    "is_replaced_if_deleted",
    "is_suspended",
    "is_unforeseen_label",
    "pod_sets",
    "progress_of",
    "rank_of",
    "resume",
    "set_suspended",
    "true_conditions",
    "verdict_of",
    "walk",
    "workload_of",
]
