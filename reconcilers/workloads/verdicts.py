"""How each kind says that it has ended."""

from controller import Json
from reconcilers.pods import describe_failure, phase
from reconcilers.workloads.model import Outcome, Verdict, true_conditions

_UNFINISHED, _SUCCEEDED = Verdict(Outcome.UNFINISHED), Verdict(Outcome.SUCCEEDED)


def _failed(obj: Json, *causes: object) -> Verdict:
    subject = f"{obj['kind']} {obj['metadata']['name']} failed"
    return Verdict(Outcome.FAILED, ": ".join([subject, *(str(c) for c in causes if c)]))


def of_pod(pod: Json) -> Verdict:
    if phase(pod) == "Failed":
        return Verdict(Outcome.FAILED, describe_failure(pod))
    if phase(pod) != "Succeeded":
        return _UNFINISHED
    if disruption := true_conditions(pod).get(
        "DisruptionTarget"
    ):  # it was stopped, and took it well
        return _failed(pod, disruption.get("reason"), disruption.get("message"))
    return _SUCCEEDED


def of_job(job: Json) -> Verdict:
    conditions = true_conditions(job)
    if failure := conditions.get("Failed"):
        return _failed(job, failure.get("reason"), failure.get("message"))
    return _SUCCEEDED if "Complete" in conditions else _UNFINISHED
