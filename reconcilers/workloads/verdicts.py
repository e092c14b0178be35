"""How each kind says that it has ended."""

from collections.abc import Callable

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
    # A pod that was evicted may well exit with 0.
    if disruption := true_conditions(pod).get("DisruptionTarget"):
        return _failed(pod, disruption.get("reason"), disruption.get("message"))
    return _SUCCEEDED


def by_conditions(success: str) -> Callable[[Json], Verdict]:
    """Failure goes first: conditions are not always withdrawn, and their times can tie."""

    def verdict(obj: Json) -> Verdict:
        conditions = true_conditions(obj)
        # A Job is a FailureTarget at once, but Failed only when its last pod has stopped.
        if failure := conditions.get("Failed") or conditions.get("FailureTarget"):
            return _failed(obj, failure.get("reason"), failure.get("message"))
        return _SUCCEEDED if success in conditions else _UNFINISHED

    return verdict


def of_ray_job(job: Json) -> Verdict:
    status = job.get("status") or {}
    deployment, result = status.get("jobDeploymentStatus"), status.get("jobStatus")
    # Since 1.0 the operator may still retry a job that has ended. Before, it says only `jobStatus`.
    final = deployment == "Complete" or job["apiVersion"].endswith("/v1alpha1")
    if deployment in ("Failed", "ValidationFailed") or (final and result in ("FAILED", "STOPPED")):
        return _failed(job, status.get("reason") or result or deployment, status.get("message"))
    return _SUCCEEDED if final and result == "SUCCEEDED" else _UNFINISHED


def of_dask_job(job: Json) -> Verdict:
    result = (job.get("status") or {}).get("jobStatus")
    if result == "Failed":
        return _failed(job)
    return _SUCCEEDED if result == "Successful" else _UNFINISHED
