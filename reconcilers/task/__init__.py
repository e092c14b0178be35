"""Tasks: one container, and a few lines that make it a pod, or a Dask, Ray or MPI job.

The names here are what a plugin is written against.
"""

from reconcilers.api.job import BadSpec
from reconcilers.api.task import Resources, Task
from reconcilers.task.phases import ErrorKind, Exit, Failure, LogSource, Phase, State
from reconcilers.task.plugin import Attempt, Observation, Plugin
from reconcilers.task.pod.base import BasePod, base_pod
from reconcilers.task.pod.status import read_pod

__all__ = [
    "Attempt",
    "BadSpec",
    "BasePod",
    "ErrorKind",
    "Exit",
    "Failure",
    "LogSource",
    "Observation",
    "Phase",
    "Plugin",
    "Resources",
    "State",
    "Task",
    "base_pod",
    "read_pod",
]
