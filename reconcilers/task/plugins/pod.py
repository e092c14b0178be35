"""A Task with no plugin block: one pod, which ends when its primary container does."""

from controller import Json, Model
from reconcilers.api.job import BadSpec
from reconcilers.pods import DEFAULT_CONTAINER, POD
from reconcilers.task.phases import Phase
from reconcilers.task.plugin import Attempt, Observation, Plugin
from reconcilers.task.pod.base import base_pod
from reconcilers.task.pod.status import read_pod


class PodConfig(Model):
    """A plain pod has nothing to configure."""


def build(config: PodConfig, attempt: Attempt) -> Json:
    pod = base_pod(attempt)
    if (policy := pod.spec["restartPolicy"]) != "Never":
        raise BadSpec(
            f"spec.podTemplate.spec.restartPolicy: with {policy} the pod may never end: "
            "remove it, and use spec.retries"
        )
    if pod.spec["containers"][0] is not pod.primary:  # so that kubectl logs shows the program's
        pod.metadata.setdefault("annotations", {})[DEFAULT_CONTAINER] = pod.primary["name"]
    return pod.template()


def phase(seen: Observation) -> Phase:
    return read_pod(seen.obj, seen, primary=seen.attempt.primary_container)


plugin = Plugin("pod", PodConfig, POD, build, phase)
