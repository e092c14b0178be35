"""Reads the status of each kind. AppWrappers and the Task's plugins share these readings."""

from collections.abc import Callable
from dataclasses import replace

from controller import Json
from reconcilers import pods
from reconcilers.times import seconds
from reconcilers.workloads.model import Outcome, RunState, Verdict, true_conditions

RAY_LEGACY_VERSION = "v1alpha1"
"""The API version of KubeRay 0.x."""

_FAILURES = (RunState.FAILED, RunState.STOPPED, RunState.INFRASTRUCTURE_FAILED, RunState.INVALID)
_DASK_STATES = {
    "": RunState.NEW,
    "JobCreated": RunState.CREATED,
    "ClusterCreated": RunState.STARTING,
    "Running": RunState.RUNNING,
    "Successful": RunState.SUCCEEDED,
    "Failed": RunState.FAILED,
}
_RAY_DEPLOYMENT_STATES = {
    "": RunState.NEW,
    "Suspending": RunState.SUSPENDED,
    "Suspended": RunState.SUSPENDED,
    "Retrying": RunState.RETRYING,
    "Initializing": RunState.STARTING,
    "Waiting": RunState.STARTING,
    "Running": RunState.RUNNING,  # until the submitter has relayed all of the program's output
}
_RAY_RESULTS = {
    "SUCCEEDED": RunState.SUCCEEDED,
    "FAILED": RunState.FAILED,
    "STOPPED": RunState.STOPPED,
}


def _verdict(obj: Json, state: RunState, reason: str | None, message: str | None = None) -> Verdict:
    outcome, cause = Outcome.SUCCEEDED if state is RunState.SUCCEEDED else Outcome.UNFINISHED, ""
    if state in _FAILURES:
        parts = (f"{obj['kind']} {obj['metadata']['name']} failed", reason, message)
        outcome, cause = Outcome.FAILED, ": ".join(str(part) for part in parts if part)
    started_at = seconds(_status(obj).get("startTime"))
    return Verdict(outcome, state, cause, reason or "", message or "", started_at)


def _status(obj: Json) -> Json:
    return obj.get("status") or {}


def of_pod(pod: Json) -> Verdict:
    if pods.phase(pod) == "Failed":
        return Verdict(Outcome.FAILED, RunState.FAILED, pods.describe_failure(pod))
    if pods.phase(pod) != "Succeeded":
        return Verdict(Outcome.UNFINISHED, RunState.CREATED)
    # An evicted pod may exit with 0 although its work is not done.
    if disruption := pods.disruption(pod):
        return _verdict(pod, RunState.STOPPED, disruption.get("reason"), disruption.get("message"))
    return Verdict(Outcome.SUCCEEDED, RunState.SUCCEEDED)


def by_conditions(success: str) -> Callable[[Json], Verdict]:
    """Makes the reader for a kind whose condition of the type `success` says that it succeeded."""
    # The first true one decides, since old conditions may stay true and their times can tie.
    states = {
        "Failed": RunState.FAILED,
        "FailureTarget": RunState.FAILED,  # a Job is Failed only when its last pod has stopped
        success: RunState.SUCCEEDED,
        "Suspended": RunState.SUSPENDED,
        "Restarting": RunState.RETRYING,
        "Running": RunState.RUNNING,
    }

    def verdict(obj: Json) -> Verdict:
        conditions = true_conditions(obj)
        for name, state in states.items():
            if found := conditions.get(name):
                return _verdict(obj, state, found.get("reason"), found.get("message"))
        started = _status(obj).get("startTime")
        return _verdict(obj, RunState.CREATED if started else RunState.NEW, None)

    return verdict


of_kubeflow_job = by_conditions("Succeeded")


def of_dask_job(job: Json) -> Verdict:
    reported = _status(job).get("jobStatus") or ""
    state = _DASK_STATES.get(reported, RunState.UNKNOWN)
    return _verdict(job, state, reported if state is RunState.UNKNOWN else None)


def of_ray_job(job: Json) -> Verdict:
    status = _status(job)
    deployment, result = status.get("jobDeploymentStatus") or "", status.get("jobStatus")
    reason, legacy = status.get("reason"), job["apiVersion"].endswith(f"/{RAY_LEGACY_VERSION}")
    if deployment == "Suspended":  # KubeRay 0.x suspends a job by stopping it
        state = RunState.SUSPENDED
    elif deployment == "Failed" and _has_lost_its_program(status):
        state = RunState.INFRASTRUCTURE_FAILED
    else:
        state = _ray_state(deployment, result, reason, legacy=legacy)
    verdict = _verdict(job, state, reason or result or deployment, status.get("message"))
    code = (reason or "") if deployment == "Failed" else deployment
    return replace(verdict, reason=code)


def _has_lost_its_program(status: Json) -> bool:
    """KubeRay reports these as the program's failure, although Ray never said that it ended."""
    if status.get("reason") == "JobDeploymentStatusTransitionGracePeriodExceeded":
        return not (status.get("rayJobInfo") or {}).get("endTime")
    return status.get("reason") == "AppFailed" and status.get("jobStatus") != "FAILED"


def _ray_state(
    deployment: str, result: str | None, reason: str | None, *, legacy: bool
) -> RunState:
    if deployment == "ValidationFailed":
        return RunState.INVALID
    if deployment == "Failed":
        by_program = result == "FAILED" or reason in ("AppFailed", "DeadlineExceeded")
        return RunState.FAILED if by_program else RunState.INFRASTRUCTURE_FAILED
    # Since 1.0, KubeRay may retry a job that has ended. KubeRay 0.x may leave one as Running.
    if result in _RAY_RESULTS and (legacy or deployment == "Complete"):
        return _RAY_RESULTS[result]
    if legacy:
        if result == "RUNNING":
            return RunState.RUNNING
        if deployment == "FailedJobDeploy":
            return RunState.SUBMISSION_FAILING
        if result == "PENDING" or deployment in ("WaitForDashboard", "WaitForK8sJob", "Running"):
            return RunState.SUBMITTING
    return _RAY_DEPLOYMENT_STATES.get(deployment, RunState.UNKNOWN)


def ray_program_state(job: Json) -> RunState:
    """The state of the program alone, which Ray reports before KubeRay concludes the RayJob."""
    result = _status(job).get("jobStatus")
    return _RAY_RESULTS.get(result, RunState.RUNNING) if result else RunState.NEW


def ray_head_pod(job: Json) -> str | None:
    """The name of the head pod. Older versions of KubeRay do not report it."""
    return ((_status(job).get("rayClusterStatus") or {}).get("head") or {}).get("podName")
