"""What is known of each kind that runs pods."""

from reconcilers.workloads.kinds import workload_of
from reconcilers.workloads.model import Outcome, Verdict, Workload, true_conditions

__all__ = ["Outcome", "Verdict", "Workload", "true_conditions", "workload_of"]
