"""Submits jobs and acts on them, from a script, a notebook or the command. It prints nothing."""

from controller.errors import Error
from moorage._jobs.logs import LogLine, LogNotice
from moorage.client._blocking import Client, Job
from moorage.client._client import AsyncClient
from moorage.client._job import AsyncJob
from moorage.client._status import JobAttempt, JobPod, JobStatus

__all__ = [
    "AsyncClient",
    "AsyncJob",
    "Client",
    "Error",
    "Job",
    "JobAttempt",
    "JobPod",
    "JobStatus",
    "LogLine",
    "LogNotice",
]
