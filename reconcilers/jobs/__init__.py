"""The job framework. A kind of job is an `Adapter`, which is added to a `JobFramework`.

Only this package files claims, takes and records the queue's decisions, backs off and tears down.
"""

from reconcilers.jobs.adapter import Adapter, JobState
from reconcilers.jobs.draft import Draft
from reconcilers.jobs.framework import JobFramework
from reconcilers.jobs.metrics import JobMetrics
from reconcilers.jobs.teardown import Remaining, tear_down

__all__ = ["Adapter", "Draft", "JobFramework", "JobMetrics", "JobState", "Remaining", "tear_down"]
