"""batch/v1. A field that is not declared here is still read, kept and written."""

from pydantic import Field

from controller._objects.models import ObjectMeta, Resource, Time
from controller.k8s._parts import BuiltinCondition, Part
from controller.k8s.core.v1 import PodTemplateSpec
from controller.k8s.meta.v1 import LabelSelector

__all__ = [
    "CronJob",
    "CronJobSpec",
    "CronJobStatus",
    "Job",
    "JobCondition",
    "JobSpec",
    "JobStatus",
    "JobTemplateSpec",
]


class JobSpec(Part):
    template: PodTemplateSpec = Field(default_factory=PodTemplateSpec)
    selector: LabelSelector | None = None
    parallelism: int | None = None
    completions: int | None = None
    completion_mode: str | None = None
    backoff_limit: int | None = None
    active_deadline_seconds: int | None = None
    ttl_seconds_after_finished: int | None = None
    suspend: bool | None = None


class JobCondition(BuiltinCondition):
    last_probe_time: Time | None = None


class JobStatus(Part):
    active: int = 0
    ready: int = 0
    succeeded: int = 0
    failed: int = 0
    completed_indexes: str = ""
    start_time: Time | None = None
    completion_time: Time | None = None
    conditions: list[JobCondition] = Field(default_factory=list)


class Job(Resource, api_version="batch/v1"):
    spec: JobSpec = Field(default_factory=JobSpec)
    status: JobStatus = Field(default_factory=JobStatus)


class JobTemplateSpec(Part):
    metadata: ObjectMeta = Field(default_factory=ObjectMeta)
    spec: JobSpec = Field(default_factory=JobSpec)


class CronJobSpec(Part):
    schedule: str | None = None
    time_zone: str | None = None
    job_template: JobTemplateSpec = Field(default_factory=JobTemplateSpec)
    concurrency_policy: str | None = None
    starting_deadline_seconds: int | None = None
    successful_jobs_history_limit: int | None = None
    failed_jobs_history_limit: int | None = None
    suspend: bool | None = None


class CronJobStatus(Part):
    last_schedule_time: Time | None = None
    last_successful_time: Time | None = None


class CronJob(Resource, api_version="batch/v1"):
    spec: CronJobSpec = Field(default_factory=CronJobSpec)
    status: CronJobStatus = Field(default_factory=CronJobStatus)
