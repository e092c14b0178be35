"""Runs a Task as an MPIJob: the program in a launcher pod, which starts its ranks on idle workers.

Two operators own that kind, and a cluster has one or the other: the training operator serves `v1`,
and the MPI operator `v2beta1`. Their conditions give the phase, and the pods give the cause.
"""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from controller import Json, Kind, Model
from reconcilers import pods
from reconcilers.pods import name_of
from reconcilers.task import (
    Attempt,
    BadSpec,
    BasePod,
    ErrorKind,
    Observation,
    Phase,
    Plugin,
    State,
    base_pod,
    read_pod,
)
from reconcilers.task.data.placeholders import escape
from reconcilers.task.plugins._common import (
    INT32_MAX,
    LINKED_PODS,
    REPORT_LAG_S,
    RoleConfig,
    WorkersConfig,
    job_of,
    supporting_pod,
    wait_until,
)
from reconcilers.times import created_at, earliest, seconds
from reconcilers.workloads import RunState, Verdict, verdicts

_CONTAINER = "mpi"
_LONGEST_NAME = 48  # characters, so that the pod <name>-launcher-xxxxx fits in 63
# sshd gives a session none of its container's variables, so each session reads them from a file.
# The name is unique, since pods may share a folder. /dev/shm serves where the root is read-only.
_SSHD = (
    'file=$(mktemp 2>/dev/null || mktemp -p /dev/shm) && export -p > "$file" && '
    "exec /usr/sbin/sshd -De -o "
    """"ForceCommand=. '$file'; "'eval "${SSH_ORIGINAL_COMMAND:-/bin/sh}"'"""
)


class Launcher(RoleConfig):
    """The pod that runs the container's command, which is usually mpirun. It inherits no GPU."""

    replicas: int = Field(default=1, ge=1, le=1)
    """Both operators allow exactly one."""
    restart_policy: Literal["Never", "OnFailure"] = "Never"
    """OnFailure restarts it within the attempt. Set runPolicy.backoffLimit with it."""


class MpiWorkers(WorkersConfig):
    """The pods that the ranks run in."""

    restart_policy: Literal["Never", "OnFailure", "Always"] = "Never"
    """The policy Always is allowed only in kubeflow.org/v1."""
    command: list[str] | None = Field(default=None, min_length=1)
    """What a worker runs while it waits. The default is sleep in v1, and sshd in v2beta1."""


class RunPolicy(Model):
    """What the operator does within one attempt."""

    clean_pod_policy: Literal["None", "Running", "All"] = "Running"
    """Which pods it deletes at the end. With None, idle workers keep their resources."""
    backoff_limit: int | None = Field(default=None, ge=0, le=INT32_MAX)
    """How often it retries before the attempt fails. In v2beta1 the default is 0."""
    active_deadline_seconds: int | None = Field(default=None, ge=1, le=INT32_MAX)
    """Seconds until it gives up. The Task's timeout does the same, with a clearer error."""
    ttl_seconds_after_finished: int | None = Field(default=None, ge=1, le=INT32_MAX)
    """After how many seconds it deletes a job that has ended, and with it the logs."""


class Mpi(Model):
    """Runs the program as the launcher of an MPI job, with a hostfile that lists the workers."""

    launcher: Launcher | None = None
    workers: MpiWorkers | None = None
    slots: int = Field(default=1, ge=1, le=INT32_MAX)
    """The number of ranks on each worker, which goes into the hostfile."""
    run_policy: RunPolicy | None = None
    implementation: Literal["OpenMPI", "Intel", "MPICH"] | None = None
    """The MPI in the image. Only v2beta1 uses this, and its default is OpenMPI."""
    ssh_auth_mount_path: str | None = Field(default=None, pattern="^/")
    """The .ssh folder of the image's user, if that is not root. Only v2beta1 uses ssh."""

    @property
    def retries_launcher(self) -> bool:
        return bool(self.run_policy and self.run_policy.backoff_limit)


def build(config: Mpi, attempt: Attempt) -> Json:
    launcher, workers = config.launcher or Launcher(), config.workers or MpiWorkers()
    # Both operators hide the GPUs of its node from the launcher.
    launcher_pod = base_pod(
        attempt, image=launcher.image, resources=launcher.resources, inherits_gpus=False
    )
    launcher_pod.as_role(_CONTAINER, keep_command=True)
    worker_pod = supporting_pod(attempt, workers, _CONTAINER)
    if workers.command:
        worker_pod.primary["command"] = [escape(word) for word in workers.command]
    elif attempt.kind.version != "v1":
        worker_pod.primary["command"] = ["/bin/sh", "-c", escape(_SSHD)]
    spec: Json = {
        "slotsPerWorker": config.slots,
        "runPolicy": (config.run_policy or RunPolicy()).to_json(nulls=False, defaults=True),
        "mpiReplicaSpecs": {
            "Launcher": _replicas(launcher, launcher_pod),
            "Worker": _replicas(workers, worker_pod),
        },
    }
    if attempt.kind.version == "v1":
        return {"spec": spec | {"mainContainer": _CONTAINER}}
    if workers.restart_policy == "Always":
        raise BadSpec(
            f"spec.mpi.workers.restartPolicy: {attempt.kind.api_version}, which this cluster "
            "serves, does not allow Always: use OnFailure"
        )
    # By default the launcher starts before the workers, and relies on six uncounted retries.
    spec["launcherCreationPolicy"] = "WaitForWorkersReady"
    spec["runPolicy"].setdefault("backoffLimit", 0)
    if config.implementation:
        spec["mpiImplementation"] = config.implementation
    if config.ssh_auth_mount_path:
        spec["sshAuthMountPath"] = config.ssh_auth_mount_path
    return {"spec": spec}


def _replicas(role: Launcher | MpiWorkers, pod: BasePod) -> Json:
    pod.spec.pop("restartPolicy", None)  # the operators overwrite it, and warn that they did
    return {
        "replicas": role.replicas,
        "restartPolicy": role.restart_policy,
        "template": pod.template(),
    }


def phase(seen: Observation) -> Phase:
    job = name_of(seen.obj)
    # The operator deletes pods as it cleans up, and their exits say nothing about the job.
    relevant = [pod for pod in seen.pods if not pods.is_terminating(pod) or pods.disruption(pod)]
    launchers = [pod for pod in relevant if name_of(pod).startswith(f"{job}-launcher")]
    workers = [pod for pod in relevant if _is_worker(pod, seen)]
    workers.sort(key=lambda pod: (len(_rank(pod)), _rank(pod)))
    launcher = sorted(launchers, key=created_at)[-1:]  # only the newest counts
    named = [("launcher", pod) for pod in launcher]
    named += [(f"worker {_rank(pod)}", pod) for pod in workers[:LINKED_PODS]]
    logs = [log for role, pod in named for log in read_pod(pod, seen, suffix=f" ({role})").logs]
    return replace(_phase_of(seen, launcher, workers), logs=tuple(logs))


def _rank(worker: Json) -> str:
    return name_of(worker).rpartition("-")[2]


def _is_worker(pod: Json, seen: Observation) -> bool:
    return name_of(pod) == f"{name_of(seen.obj)}-worker-{_rank(pod)}"


def _phase_of(seen: Observation, launcher: list[Json], workers: list[Json]) -> Phase:
    verdict = verdicts.of_kubeflow_job(job_of(seen))
    # Workers go first, since the loss of one also brings the launcher down.
    read = [(pod, read_pod(pod, seen)) for pod in (*workers, *launcher)]
    failed = next((each for _, each in read if each.failed), None)
    has_worker_failed = any(each.failed for _, each in read[: len(workers)])
    lost = None if has_worker_failed else _lost_worker(seen, launcher, verdict)
    is_launcher_alone = failed and not (has_worker_failed or lost)
    # A worker's death brings the launcher down so fast that we may hear of the launcher first.
    if is_launcher_alone and (until := wait_until(_exited_at(launcher[0]), REPORT_LAG_S, seen.now)):
        return Phase(State.RUNNING, recheck_at=until)
    if verdict.state is RunState.FAILED:
        return _failure(verdict, lost or failed)
    # While a sidecar of the launcher still runs, neither operator reports the program's success.
    if launcher and (of_launcher := read[-1][1]).state is State.SUCCESS:
        return of_launcher
    if verdict.state is RunState.SUCCEEDED:
        return Phase(State.SUCCESS)
    if verdict.state is RunState.SUSPENDED:
        return Phase(State.QUEUED, "the MPIJob is suspended")
    if lost:
        return lost
    for pod, each in read:
        if each.failed and not _may_recover(pod, seen, launcher):
            return each
    recheck_at = earliest(*(each.recheck_at for _, each in read))
    if verdict.state is RunState.RETRYING:
        return Phase(State.RUNNING, "the MPI operator is restarting it", recheck_at=recheck_at)
    if verdict.state is RunState.RUNNING:
        return Phase(State.RUNNING, recheck_at=recheck_at)
    if verdict.state is RunState.NEW and not seen.pods:
        return _not_started(seen)
    waiting = (f"pod {name_of(pod)}: {each.reason}" for pod, each in read if each.reason)
    return Phase(State.QUEUED, next(waiting, "job created"), recheck_at=recheck_at)


def _lost_worker(seen: Observation, launcher: list[Json], verdict: Verdict) -> Phase | None:
    """One that was deleted under a launcher. The operator makes another, which has no rank."""
    if not launcher or _config(seen).retries_launcher:
        return None
    began, ended = created_at(launcher[0]), _exited_at(launcher[0])
    newest = {pod["metadata"].get("uid"): pod for pod in seen.pods}
    for lost in seen.lost_pods:
        deleted = _deleted_at(lost) or seen.now
        if not _is_worker(lost, seen) or deleted < began:
            continue
        # The operator may begin to clean up before the kubelet has reported a worker's death.
        pod = newest.get(lost["metadata"].get("uid"), lost)
        has_died_first = _exited_at(lost) or 0 < _exited_at(pod) < deleted
        if has_died_first and any(pods.failed_containers(pod)):  # its phase may still be Running
            return read_pod(pod | {"status": pod["status"] | {"phase": "Failed"}}, seen)
        is_cleanup = ended <= deleted if ended else verdict.state is RunState.FAILED
        if not is_cleanup:
            message = f"pod {name_of(pod)} was deleted by someone else"
            return Phase.retryable("ResourceDeletedExternally", message, ErrorKind.SYSTEM)
    return None


def _exited_at(pod: Json) -> float:
    """0 while its MPI container runs."""
    return seconds(pods.containers_in(pod, "terminated").get(_CONTAINER, {}).get("finishedAt"))


def _deleted_at(pod: Json) -> float:
    """When its deletion began, or 0."""
    metadata = pod["metadata"]
    deadline = seconds(metadata.get("deletionTimestamp"))
    return deadline and deadline - metadata.get("deletionGracePeriodSeconds", 0)


def _config(seen: Observation) -> Mpi:
    return Mpi.model_validate((seen.attempt.task.spec.model_extra or {}).get("mpi") or {})


def _may_recover(pod: Json, seen: Observation, launcher: list[Json]) -> bool:
    """Whether the Task asked for a retry, within the attempt, that covers this pod's failure."""
    exits = (pods.containers_in(pod, "terminated", field) for field in ("state", "lastState"))
    has_crashed = any(ended.get("exitCode") for each in exits for ended in each.values())
    if pods.phase(pod) == "Pending" and not has_crashed:
        return False  # the operator sees no failure in a pod that cannot start, so never retries it
    config = _config(seen)
    role = config.launcher if pod in launcher else config.workers
    if role and role.restart_policy != "Never" and not pods.has_ended(pod):
        return True
    # A launcher that waits for a dead worker is never created, so there is nothing to retry.
    return config.retries_launcher and bool(launcher)


def _failure(verdict: Verdict, failed_pod: Phase | None) -> Phase:
    # At a deadline the operator kills the pods, which then look like a failure of the system.
    if failed_pod is None or "DeadlineExceeded" in verdict.reason:
        failed, message = Phase.retryable("DownstreamSystemError", ""), verdict.cause
    elif verdict.reason.startswith("BackoffLimitExceeded"):  # it only says that the launcher failed
        return failed_pod
    else:
        failed, message = failed_pod, f"{verdict.cause}: {failed_pod.cause.message}"
    kind = ErrorKind.SYSTEM if verdict.reason == "MPIJobEvicted" else failed.cause.kind
    return replace(failed, failure=replace(failed.cause, message=message, kind=kind))


def _not_started(seen: Observation) -> Phase:
    timeout = seen.attempt.settings.mpi.start_timeout
    due = seen.counted_from(created_at(seen.obj)) + timeout if timeout else None
    if due is None or seen.now < due:
        return Phase(State.QUEUED, "waits for the MPI operator", recheck_at=due)
    message = (
        f"the MPI operator did not start MPIJob {name_of(seen.obj)} within {timeout:g}s: "
        "check that it runs, and see kubectl get events for whether it found the job invalid"
    )
    return Phase.retryable("OperatorTimeout", message, ErrorKind.SYSTEM)


plugin = Plugin(
    name="mpi",
    config=Mpi,
    kind=Kind("kubeflow.org/*", "MPIJob", "mpijobs"),
    build=build,
    phase=phase,
    longest_name=_LONGEST_NAME,
    default_version="v2beta1",
)
