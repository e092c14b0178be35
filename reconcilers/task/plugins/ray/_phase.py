"""What a RayJob and its pods say about an attempt."""

from dataclasses import replace

from controller import Json
from mappers.labels import labels_of
from reconcilers import pods
from reconcilers.task import ErrorKind, Exit, Observation, Phase, State, read_pod
from reconcilers.task.plugins.ray._build import HEAD, LEGACY_VERSION, SUBMITTER, WORKER
from reconcilers.workloads.model import true_conditions

_NODE_TYPE = "ray.io/node-type"  # the label by which KubeRay tells its pods apart
_ROLES = {"head": HEAD, "worker": WORKER}
_LINK_SUFFIXES = {
    HEAD: " (Ray head)",
    SUBMITTER: " (User)",
}  # the submitter relays the job's output
_PROGRAM_FAILURES = ("AppFailed", "DeadlineExceeded")
_JOB_ENDED = ("SUCCEEDED", "FAILED", "STOPPED")


def phase(seen: Observation) -> Phase:
    status = seen.obj.get("status") or {}
    subject = f"RayJob {seen.attempt.name}"
    legacy = seen.attempt.kind.version == LEGACY_VERSION
    job = (_of_legacy_job if legacy else _of_job)(status, subject)

    readings = []
    for pod in sorted(seen.pods, key=lambda pod: pod["metadata"].get("creationTimestamp") or ""):
        role = _role(pod, status)
        # Once the job runs, Ray replaces its own workers, and there may be thousands.
        if role != WORKER or (not status.get("jobStatus") and pods.phase(pod) == "Pending"):
            suffix = _LINK_SUFFIXES.get(role, "")
            readings.append((role, pod, read_pod(pod, seen, primary=role, suffix=suffix)))
    logs = tuple(log for role, _, read in readings if role != WORKER for log in read.logs)
    job = replace(job, logs=logs)

    # Ray's word on the program is final. Without it, a pod knows the cause better than KubeRay.
    witnesses = [read for role, pod, read in readings if _matters(role, pod, status)]
    final = job.state in (State.SUCCESS, State.PERMANENT_FAILURE)
    if not final and (cause := next((read for read in witnesses if read.failed), None)):
        return replace(cause, logs=logs)
    if job.ended:
        submitters = [pod for role, pod, _ in readings if role == SUBMITTER]
        return replace(job, exit=_exit(submitters[-1]) if submitters else None)
    waits = (read.reason for read in witnesses if read.state is not State.RUNNING and read.reason)
    return replace(
        job,
        reason=next(waits, job.reason) if job.state is State.INITIALIZING else job.reason,
        recheck_at=min((read.recheck_at for read in witnesses if read.recheck_at), default=None),
    )


def _of_job(status: Json, subject: str) -> Phase:
    result, reason = status.get("jobStatus"), status.get("reason")
    match deployment := status.get("jobDeploymentStatus"):
        case None | "":
            return Phase(State.QUEUED, f"{subject} waits for the KubeRay operator")
        case "Suspending" | "Suspended" | "Retrying":
            return Phase(State.QUEUED, f"{subject} is {deployment}")
        case "Initializing" | "Waiting":
            return Phase(State.INITIALIZING, "the Ray cluster is starting")
        case "Running":  # the job may have ended, but the submitter has yet to relay its output
            return Phase(State.RUNNING)
        case "Complete" if result in _JOB_ENDED:
            return _of_result(status, subject)
        case "Failed" if result == "FAILED" or reason in _PROGRAM_FAILURES:
            return Phase.retryable("TaskFailedWithError", _quote(f"{subject} failed", status))
        case "Failed":
            message = _quote(f"{subject} failed", status)
            return Phase.retryable(reason or "RayJobFailed", message, ErrorKind.SYSTEM)
        case "ValidationFailed":
            return Phase.permanent("ValidationFailed", _quote(f"{subject} is invalid", status))
    return Phase(State.UNCHANGED, _quote(f"{subject} is {deployment}", status))


def _of_legacy_job(status: Json, subject: str) -> Phase:
    """KubeRay 0.x may leave a job that has ended as Running, so `jobStatus` decides."""
    deployment, result = status.get("jobDeploymentStatus"), status.get("jobStatus")
    if deployment == "Suspended":  # which it does by stopping the job
        return _of_job(status, subject)
    if result in _JOB_ENDED:
        return _of_result(status, subject)
    if result == "RUNNING":
        return Phase(State.RUNNING)
    if deployment == "FailedJobDeploy":
        message = _quote(f"{subject} could not be submitted", status)
        return Phase.retryable(deployment, message, ErrorKind.SYSTEM)
    if result == "PENDING" or deployment in ("WaitForDashboard", "WaitForK8sJob", "Running"):
        return Phase(State.INITIALIZING, "the Ray job is starting")
    return _of_job(status, subject)


def _of_result(status: Json, subject: str) -> Phase:
    if status["jobStatus"] == "SUCCEEDED":
        return Phase(State.SUCCESS)
    if status["jobStatus"] == "FAILED":
        return Phase.retryable("TaskFailedWithError", _quote(f"{subject} failed", status))
    message = _quote(f"{subject} was stopped by someone else", status)
    return Phase.retryable("RayJobStopped", message, ErrorKind.SYSTEM)


def _quote(text: str, status: Json) -> str:
    return f"{text}: {status['message']}" if status.get("message") else text


def _role(pod: Json, status: Json) -> str:
    head = (status.get("rayClusterStatus") or {}).get("head") or {}
    if pod["metadata"]["name"] == head.get("podName"):  # which older operators do not report
        return HEAD
    return _ROLES.get(labels_of(pod).get(_NODE_TYPE, ""), SUBMITTER)


def _matters(role: str, pod: Json, status: Json) -> bool:
    """Whether this pod's failure would be the attempt's."""
    result = status.get("jobStatus")
    if result == "SUCCEEDED":
        return False
    if role == HEAD and "DisruptionTarget" in true_conditions(pod):
        return True
    if pods.is_terminating(pod):  # KubeRay is shutting the cluster down, so its exit means nothing
        return False
    # KubeRay deals with the others' exits, but would wait for ever for one that cannot start.
    return role == HEAD or (not result and pods.phase(pod) == "Pending")


def _exit(submitter: Json) -> Exit:
    """With no code, since the submitter's is not the program's."""
    return Exit(submitter["metadata"]["name"], (submitter.get("spec") or {}).get("nodeName"))
