"""The cluster's own reasons for taking a pod away. None of them is the job's fault."""

from collections.abc import Iterable
from typing import NamedTuple

from controller import Json
from reconcilers.api.codes import DisruptionCode
from reconcilers.pods import disruption, has_ended, is_terminating, name_of
from reconcilers.times import seconds

_BY_CONDITION = {
    "EvictionByEvictionAPI": DisruptionCode.NODE_DRAINED,
    "DeletionByTaintManager": DisruptionCode.NODE_LOST,
    "DeletionByPodGC": DisruptionCode.NODE_LOST,
    "PreemptionByScheduler": DisruptionCode.PREEMPTED_BY_SCHEDULER,
}
_BY_KUBELET = {
    **dict.fromkeys(
        ("Shutdown", "Terminated", "NodeShutdown", "NodeLost"), DisruptionCode.NODE_LOST
    ),
    "Preempting": DisruptionCode.PREEMPTED_BY_SCHEDULER,
}
_WORDS = {
    DisruptionCode.NODE_DRAINED: "was evicted from {}, as by a drain",
    DisruptionCode.NODE_LOST: "was lost with {}",
    DisruptionCode.PREEMPTED_BY_SCHEDULER: "was preempted on {} by a higher PriorityClass",
}


class Disruption(NamedTuple):
    code: DisruptionCode
    message: str
    at: float
    """0 if the pod does not say."""


def disruption_of(pod: Json) -> Disruption | None:
    """An eviction under node pressure is left out, since the pod may have caused that."""
    condition, reason = disruption(pod), pod.get("status", {}).get("reason", "")
    code = _BY_CONDITION.get(condition.get("reason", "")) or _BY_KUBELET.get(reason)
    if code is None:
        return None
    node = pod.get("spec", {}).get("nodeName")
    words = _WORDS[code].format(f"the node {node}" if node else "its node")
    at = seconds(condition.get("lastTransitionTime"))
    return Disruption(code, f"pod {name_of(pod)} {words}", at)


def latest_disruption(pods: Iterable[Json], since: float) -> Disruption | None:
    """Of the pods that have really been stopped: the condition alone may be taken back."""
    stopped = (pod for pod in pods if is_terminating(pod) or has_ended(pod))
    found = (each for each in map(disruption_of, stopped) if each and not 0 < each.at < since)
    return max(found, key=lambda each: each.at, default=None)
