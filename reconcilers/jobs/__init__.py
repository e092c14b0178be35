"""The job framework. A kind of job is an `Adapter`, which is added to a `JobFramework`.

Only this package files claims, records decisions, opens gates, backs off and tears down.
"""

from reconcilers.jobs.adapter import Adapter, JobState
from reconcilers.jobs.checks import AttemptObjects
from reconcilers.jobs.draft import Draft
from reconcilers.jobs.framework import JobFramework
from reconcilers.jobs.gates import Gates
from reconcilers.jobs.metrics import JobMetrics
from reconcilers.jobs.teardown import Remaining, tear_down

__all__ = [
    "Adapter",
    "AttemptObjects",
    "Draft",
    "Gates",
    "JobFramework",
    "JobMetrics",
    "JobState",
    "Remaining",
    "tear_down",
]
