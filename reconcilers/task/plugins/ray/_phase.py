"""Gives an attempt's phase from the verdict on its RayJob, and the cause from the job's pods."""

from dataclasses import replace

from controller import Json
from mappers.labels import labels_of
from reconcilers import pods
from reconcilers.jobs.owned import is_stopped_by_deletion
from reconcilers.task import ErrorKind, Exit, Observation, Phase, State, read_pod
from reconcilers.task.plugins._common import job_of
from reconcilers.task.plugins.ray._build import HEAD, SUBMITTER, WORKER
from reconcilers.times import created_at, earliest, seconds
from reconcilers.workloads import RunState, Verdict, verdicts

_NODE_TYPE = "ray.io/node-type"  # the label by which KubeRay tells its pods apart
_EXPLAINS_S = 300.0  # a failure of the program within this time of a worker's death is its result
_ROLES = {"head": HEAD, "worker": WORKER}
_LINK_SUFFIXES = {HEAD: " (Ray head)", SUBMITTER: " (User)"}  # the submitter relays the output


def phase(seen: Observation) -> Phase:
    obj = job_of(seen)
    program, head = verdicts.ray_program_state(obj), verdicts.ray_head_pod(obj)
    job = _phase_of(verdicts.of_ray_job(obj), f"RayJob {seen.attempt.name}")
    relevant, submitter = [], None
    for pod in sorted(seen.pods, key=created_at):
        role = _role(pod, head)
        is_relevant = _can_fail_attempt(role, pod, program)
        if role == WORKER and not is_relevant:  # there may be thousands, and none gets a link
            continue
        read = read_pod(pod, seen, primary=role, suffix=_LINK_SUFFIXES.get(role, ""))
        if role != WORKER:
            job = replace(job, logs=job.logs + read.logs)
        if role == SUBMITTER:  # its exit code is left out, because that is not the program's
            submitter = Exit(pods.name_of(pod), pod.get("spec", {}).get("nodeName"))
        if is_relevant:
            relevant.append(read)

    # Unless Ray's verdict is final, a failed pod explains the failure better than KubeRay does.
    is_final = job.state in (State.SUCCESS, State.PERMANENT_FAILURE)
    if not is_final and program is not RunState.SUCCEEDED:
        failed = next((read for read in relevant if read.failed), None)
        if cause := failed or _lost_head(seen, job, head) or _dead_worker(seen, job, head):
            return replace(cause, logs=job.logs)
    if job.ended:
        return replace(job, exit=submitter)
    waits = [read.reason for read in relevant if read.state is not State.RUNNING and read.reason]
    reason = waits[0] if waits and job.state is State.INITIALIZING else job.reason
    return replace(job, reason=reason, recheck_at=earliest(*(each.recheck_at for each in relevant)))


def _role(pod: Json, head: str | None) -> str:
    if pods.name_of(pod) == head:
        return HEAD
    return _ROLES.get(labels_of(pod).get(_NODE_TYPE, ""), SUBMITTER)


def _lost_head(seen: Observation, job: Phase, head: str | None) -> Phase | None:
    """KubeRay deletes a head that has died at once, so we may never see it among the pods."""
    lost = next((pod for pod in seen.lost_pods if _role(pod, head) == HEAD), None)
    if lost is None:
        return None
    if pods.phase(lost) == "Failed" or HEAD in pods.containers_in(lost, "terminated"):
        return _blame(lost, HEAD, job, seen)
    submitters = (pod for pod in seen.pods if _role(pod, head) == SUBMITTER)
    if job.ended or any(map(pods.has_ended, submitters)):
        return None  # KubeRay is cleaning up, even if we have yet to see its verdict
    message = f"pod {pods.name_of(lost)}, the Ray head, was deleted by someone else"
    return Phase.retryable("ResourceDeletedExternally", message, ErrorKind.SYSTEM)


def _dead_worker(seen: Observation, job: Phase, head: str | None) -> Phase | None:
    """A program may survive the death of a worker, so that only explains a job that has failed."""
    if not job.failed:
        return None
    # A lost pod is as it was when its deletion began, so that was not the cause of its exit.
    present = (pod for pod in seen.pods if not is_stopped_by_deletion(pod | {"kind": "Pod"}))
    workers = (pod for pod in (*seen.lost_pods, *present) if _role(pod, head) == WORKER)
    last = max(workers, key=_died_at, default=None)  # it may have survived the earlier deaths
    if last is None or not _died_at(last) or seen.now - _died_at(last) >= _EXPLAINS_S:
        return None
    return _blame(last, WORKER, job, seen)


def _blame(dead: Json, role: str, job: Phase, seen: Observation) -> Phase:
    # KubeRay deletes a pod as soon as its container has exited, while its phase is still Running.
    read = read_pod(dead | {"status": dead["status"] | {"phase": "Failed"}}, seen, primary=role)
    message = f"pod {pods.name_of(dead)}: {read.cause.message}"
    if job.failed:
        message = f"{job.cause.message}; {message}"
    return replace(read, failure=replace(read.cause, message=message))


def _died_at(worker: Json) -> float:
    """0 if it has not died. The autoscaler stops an idle worker with the exit code 0."""
    ended = pods.containers_in(worker, "terminated").get(WORKER, {})
    has_died = ended.get("exitCode") or ended.get("reason") == "OOMKilled"
    return seconds(ended.get("finishedAt")) if has_died else 0.0


def _phase_of(verdict: Verdict, subject: str) -> Phase:
    detail, system = f": {verdict.message}" if verdict.message else "", ErrorKind.SYSTEM
    match verdict.state:
        case RunState.NEW:
            return Phase(State.QUEUED, f"{subject} waits for the KubeRay operator")
        case RunState.SUSPENDED | RunState.RETRYING:
            return Phase(State.QUEUED, f"{subject} is {verdict.reason}")
        case RunState.STARTING:
            return Phase(State.INITIALIZING, "the Ray cluster is starting")
        case RunState.SUBMITTING:
            return Phase(State.INITIALIZING, "the Ray job is starting")
        case RunState.SUBMISSION_FAILING:
            message = f"{subject} could not be submitted{detail}"
            return Phase.retryable(verdict.reason, message, system)
        case RunState.RUNNING:
            return Phase(State.RUNNING)
        case RunState.SUCCEEDED:
            return Phase(State.SUCCESS)
        case RunState.FAILED:
            return Phase.retryable("TaskFailedWithError", f"{subject} failed{detail}")
        case RunState.STOPPED:
            message = f"{subject} was stopped by someone else{detail}"
            return Phase.retryable("RayJobStopped", message, system)
        case RunState.INFRASTRUCTURE_FAILED:
            code = verdict.reason or "RayJobFailed"
            return Phase.retryable(code, f"{subject} failed{detail}", system)
        case RunState.INVALID:
            return Phase.permanent("ValidationFailed", f"{subject} is invalid{detail}")
    return Phase(State.UNCHANGED, f"{subject} is {verdict.reason}{detail}")


def _can_fail_attempt(role: str, pod: Json, program: RunState) -> bool:
    if program is RunState.SUCCEEDED:
        return False
    if role == HEAD and pods.disruption(pod):
        return True
    if pods.is_terminating(pod):  # KubeRay is shutting the cluster down, so its exit means nothing
        return False
    # KubeRay replaces other pods that exit, but would wait for ever for one that cannot start.
    return role == HEAD or (program is RunState.NEW and pods.phase(pod) == "Pending")
