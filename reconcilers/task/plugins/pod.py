"""A Task with no plugin block: one pod, which ends when its primary container does."""

from controller import Json, Model
from reconcilers.pods import POD
from reconcilers.task.base_pod import base_pod
from reconcilers.task.phases import Phase
from reconcilers.task.plugin import Attempt, Observation, Plugin
from reconcilers.task.reading import read_pod


class PodConfig(Model):
    """A plain pod has nothing to configure."""


def build(config: PodConfig, attempt: Attempt) -> Json:
    return base_pod(attempt).template()


def phase(seen: Observation) -> Phase:
    return read_pod(seen.obj, seen, primary=seen.attempt.primary_container)


plugin = Plugin("pod", PodConfig, POD, build, phase)
