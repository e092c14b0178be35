"""Reads the status of each kind. AppWrappers and the Task's plugins share these readings."""

from collections.abc import Callable
from dataclasses import replace

from controller import Json
from reconcilers import pods
from reconcilers.times import seconds
from reconcilers.workloads.model import Outcome, Stage, Verdict, true_conditions

RAY_LEGACY_VERSION = "v1alpha1"
"""The API version of KubeRay 0.x."""

_FAILURES = (Stage.FAILED, Stage.STOPPED, Stage.INFRASTRUCTURE_FAILED, Stage.INVALID)
_DASK_STAGES = {
    "": Stage.NEW,
    "JobCreated": Stage.CREATED,
    "ClusterCreated": Stage.STARTING,
    "Running": Stage.RUNNING,
    "Successful": Stage.SUCCEEDED,
    "Failed": Stage.FAILED,
}
_RAY_DEPLOYMENT_STAGES = {
    "": Stage.NEW,
    "Suspending": Stage.SUSPENDED,
    "Suspended": Stage.SUSPENDED,
    "Retrying": Stage.RETRYING,
    "Initializing": Stage.STARTING,
    "Waiting": Stage.STARTING,
    "Running": Stage.RUNNING,  # also after the program ends, while the submitter relays its output
}
_RAY_RESULTS = {"SUCCEEDED": Stage.SUCCEEDED, "FAILED": Stage.FAILED, "STOPPED": Stage.STOPPED}


def _verdict(obj: Json, stage: Stage, reason: str | None, message: str | None = None) -> Verdict:
    outcome, cause = Outcome.SUCCEEDED if stage is Stage.SUCCEEDED else Outcome.UNFINISHED, ""
    if stage in _FAILURES:
        parts = (f"{obj['kind']} {obj['metadata']['name']} failed", reason, message)
        outcome, cause = Outcome.FAILED, ": ".join(str(part) for part in parts if part)
    started_at = seconds(_status(obj).get("startTime"))
    return Verdict(outcome, stage, cause, reason or "", message or "", started_at)


def _status(obj: Json) -> Json:
    return obj.get("status") or {}


def of_pod(pod: Json) -> Verdict:
    if pods.phase(pod) == "Failed":
        return Verdict(Outcome.FAILED, Stage.FAILED, pods.describe_failure(pod))
    if pods.phase(pod) != "Succeeded":
        return Verdict(Outcome.UNFINISHED, Stage.CREATED)
    # An evicted pod may exit with 0 although its work is not done.
    if disruption := pods.disruption(pod):
        return _verdict(pod, Stage.STOPPED, disruption.get("reason"), disruption.get("message"))
    return Verdict(Outcome.SUCCEEDED, Stage.SUCCEEDED)


def by_conditions(success: str) -> Callable[[Json], Verdict]:
    """Makes the reader for a kind whose condition of the type `success` says that it succeeded."""
    # The first true one decides, since old conditions may stay true and their times can tie.
    stages = {
        "Failed": Stage.FAILED,
        "FailureTarget": Stage.FAILED,  # a Job is Failed only when its last pod has stopped
        success: Stage.SUCCEEDED,
        "Suspended": Stage.SUSPENDED,
        "Restarting": Stage.RETRYING,
        "Running": Stage.RUNNING,
    }

    def verdict(obj: Json) -> Verdict:
        conditions = true_conditions(obj)
        for name, stage in stages.items():
            if found := conditions.get(name):
                return _verdict(obj, stage, found.get("reason"), found.get("message"))
        return _verdict(obj, Stage.CREATED if _status(obj).get("startTime") else Stage.NEW, None)

    return verdict


of_kubeflow_job = by_conditions("Succeeded")


def of_dask_job(job: Json) -> Verdict:
    reported = _status(job).get("jobStatus") or ""
    stage = _DASK_STAGES.get(reported, Stage.UNKNOWN)
    return _verdict(job, stage, reported if stage is Stage.UNKNOWN else None)


def of_ray_job(job: Json) -> Verdict:
    status = _status(job)
    deployment, result = status.get("jobDeploymentStatus") or "", status.get("jobStatus")
    reason, legacy = status.get("reason"), job["apiVersion"].endswith(f"/{RAY_LEGACY_VERSION}")
    stage = _ray_stage(deployment, result, reason, legacy=legacy)
    verdict = _verdict(job, stage, reason or result or deployment, status.get("message"))
    if deployment == "Suspended":  # KubeRay 0.x suspends a job by stopping it
        stage = Stage.SUSPENDED
    code = (reason or "") if deployment == "Failed" else deployment
    return replace(verdict, stage=stage, reason=code)


def _ray_stage(deployment: str, result: str | None, reason: str | None, *, legacy: bool) -> Stage:
    if deployment == "ValidationFailed":
        return Stage.INVALID
    if deployment == "Failed":
        by_program = result == "FAILED" or reason in ("AppFailed", "DeadlineExceeded")
        return Stage.FAILED if by_program else Stage.INFRASTRUCTURE_FAILED
    # Since 1.0, KubeRay may retry a job that has ended. KubeRay 0.x may leave one as Running.
    if result in _RAY_RESULTS and (legacy or deployment == "Complete"):
        return _RAY_RESULTS[result]
    if legacy:
        if result == "RUNNING":
            return Stage.RUNNING
        if deployment == "FailedJobDeploy":
            return Stage.SUBMISSION_FAILING
        if result == "PENDING" or deployment in ("WaitForDashboard", "WaitForK8sJob", "Running"):
            return Stage.SUBMITTING
    return _RAY_DEPLOYMENT_STAGES.get(deployment, Stage.UNKNOWN)


def ray_program_stage(job: Json) -> Stage:
    """The stage of the program alone, which Ray reports before KubeRay concludes the RayJob."""
    result = _status(job).get("jobStatus")
    return _RAY_RESULTS.get(result, Stage.RUNNING) if result else Stage.NEW


def ray_head_pod(job: Json) -> str | None:
    """The name of the head pod. Older versions of KubeRay do not report it."""
    return ((_status(job).get("rayClusterStatus") or {}).get("head") or {}).get("podName")
