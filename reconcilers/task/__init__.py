"""Tasks: one container, and a few lines that make it a pod, or a Dask, Ray or MPI job.

The names here are what a plugin is written against. The rest is:

api, crd      the stored form
attempts      pure: which attempt comes next, and what it creates
base_pod      pure: the pod that every plugin starts from
reading       pure: what a pod's status means
loop          the one reconciler that all plugins share, with launch, record and cleanup
remote        that loop, for attempts on another cluster
data          inputs, outputs and errors, as files in a store
array         a plugin with a loop of its own, as its members start and end one by one
plugins       ours, found by entry point like anyone's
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
