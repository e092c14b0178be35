"""Runs a Task as an MPIJob: the program in a launcher pod, which starts its ranks on idle workers.

Two operators own that kind, and a cluster has one or the other: the training operator serves `v1`,
and the MPI operator `v2beta1`. Their conditions give the phase, and the pods give the cause.
"""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from controller import Json, Kind, Model
from reconcilers import pods
from reconcilers.task import (
    Attempt,
    BadSpec,
    BasePod,
    ErrorKind,
    Failure,
    Observation,
    Phase,
    Plugin,
    State,
    base_pod,
    read_pod,
)
from reconcilers.task.data.placeholders import escape
from reconcilers.task.plugins._roles import (
    MOST_WORKERS,
    Role,
    created_at,
    name_of,
    next_recheck,
    serving_pod,
)
from reconcilers.workloads import true_conditions

_CONTAINER = "mpi"
_LONGEST_NAME = 48  # characters, so that the pod <name>-launcher-xxxxx fits in 63
_LINKED_WORKERS = 8  # every link is stored in the status, and the output is the launcher's anyway
_INT32_MAX = 2**31 - 1


class Launcher(Role):
    """The pod that runs the container's command, which is usually mpirun."""

    replicas: int = Field(default=1, ge=1, le=1)
    """Both operators allow exactly one."""
    restart_policy: Literal["Never", "OnFailure"] = "Never"
    """OnFailure restarts it within the attempt. Set runPolicy.backoffLimit with it."""


class Workers(Role):
    """The pods that the ranks run in."""

    replicas: int = Field(default=1, ge=1, le=MOST_WORKERS)
    """How many."""
    restart_policy: Literal["Never", "OnFailure", "Always"] = "Never"
    """Always needs kubeflow.org/v1."""
    command: list[str] | None = Field(default=None, min_length=1)
    """What a worker runs while it waits. The default is sleep in v1, and sshd in v2beta1."""


class RunPolicy(Model):
    """What the operator does within one attempt."""

    clean_pod_policy: Literal["None", "Running", "All"] = "Running"
    """Which pods it deletes at the end. With None, idle workers keep their resources."""
    backoff_limit: int | None = Field(default=None, ge=0, le=_INT32_MAX)
    """How often it retries before the attempt fails. In v2beta1 the default is 0."""
    active_deadline_seconds: int | None = Field(default=None, ge=1, le=_INT32_MAX)
    """When it gives up. The Task's timeout does the same, with a clearer error."""
    ttl_seconds_after_finished: int | None = Field(default=None, ge=1, le=_INT32_MAX)
    """When it deletes what has ended, and the logs with it."""


class Mpi(Model):
    """Runs the program as the launcher of an MPI job, with a hostfile that lists the workers."""

    launcher: Launcher | None = None
    workers: Workers | None = None
    slots: int = Field(default=1, ge=1, le=_INT32_MAX)
    """Ranks for each worker, as the hostfile gives them."""
    run_policy: RunPolicy | None = None
    implementation: Literal["OpenMPI", "Intel", "MPICH"] | None = None
    """The MPI in the image. Only v2beta1 asks, and its default is OpenMPI."""
    ssh_auth_mount_path: str | None = Field(default=None, pattern="^/")
    """The .ssh folder of the image's user, if that is not root. Only v2beta1 uses ssh."""


def _parts(config: Mpi) -> tuple[Launcher, Workers, RunPolicy]:
    return (
        config.launcher or Launcher(),
        config.workers or Workers(),
        config.run_policy or RunPolicy(),
    )


def build(config: Mpi, attempt: Attempt) -> Json:
    launcher, workers, policy = _parts(config)
    launching = base_pod(attempt, image=launcher.image, resources=launcher.resources)
    launching.as_role(_CONTAINER, keep_command=True)
    working = serving_pod(attempt, workers, _CONTAINER)
    if workers.command:
        working.primary["command"] = [escape(word) for word in workers.command]
    spec: Json = {
        "slotsPerWorker": config.slots,
        "runPolicy": {
            field: value
            for field, value in (
                ("cleanPodPolicy", policy.clean_pod_policy),
                ("backoffLimit", policy.backoff_limit),
                ("activeDeadlineSeconds", policy.active_deadline_seconds),
                ("ttlSecondsAfterFinished", policy.ttl_seconds_after_finished),
            )
            if value is not None
        },
        "mpiReplicaSpecs": {
            "Launcher": _replicas(launcher, launching),
            "Worker": _replicas(workers, working),
        },
    }
    if attempt.kind.version == "v1":
        return {"spec": spec | {"mainContainer": _CONTAINER}}
    if workers.restart_policy == "Always":
        raise BadSpec(
            f"spec.mpi.workers.restartPolicy: {attempt.kind.api_version}, which this cluster "
            "serves, does not allow Always: use OnFailure"
        )
    # Left alone, the launcher would start too soon, and rely on six retries that we cannot count.
    spec["launcherCreationPolicy"] = "WaitForWorkersReady"
    spec["runPolicy"].setdefault("backoffLimit", 0)
    if config.implementation:
        spec["mpiImplementation"] = config.implementation
    if config.ssh_auth_mount_path:
        spec["sshAuthMountPath"] = config.ssh_auth_mount_path
    return {"spec": spec}


def _replicas(role: Launcher | Workers, pod: BasePod) -> Json:
    pod.spec.pop("restartPolicy", None)  # the operators overwrite it, and warn that they did
    return {
        "replicas": role.replicas,
        "restartPolicy": role.restart_policy,
        "template": pod.template(),
    }


def phase(seen: Observation) -> Phase:
    launcher, workers = _members(seen)
    named = [("launcher", pod) for pod in launcher]
    named += [(f"worker {_rank(pod)}", pod) for pod in workers[:_LINKED_WORKERS]]
    logs = [log for role, pod in named for log in read_pod(pod, seen, suffix=f" ({role})").logs]
    return replace(_judge(seen, launcher, workers), logs=tuple(logs))


def _members(seen: Observation) -> tuple[list[Json], list[Json]]:
    """The newest launcher if there is one, and the workers in order."""
    job = name_of(seen.obj)
    # The operator deletes pods as it tidies up, and their exits say nothing about the job.
    telling = [
        pod
        for pod in seen.pods
        if not pods.is_terminating(pod) or "DisruptionTarget" in true_conditions(pod)
    ]
    launchers = [pod for pod in telling if name_of(pod).startswith(f"{job}-launcher")]
    workers = [pod for pod in telling if name_of(pod) == f"{job}-worker-{_rank(pod)}"]
    workers.sort(key=lambda pod: (len(_rank(pod)), _rank(pod)))
    return sorted(launchers, key=created_at)[-1:], workers


def _rank(worker: Json) -> str:
    return name_of(worker).rpartition("-")[2]


def _judge(seen: Observation, launcher: list[Json], workers: list[Json]) -> Phase:
    # By precedence: old conditions are not always withdrawn, and their times can tie.
    conditions = true_conditions(seen.obj)
    # Workers go first, since the loss of one also brings the launcher down.
    read = [(pod, read_pod(pod, seen)) for pod in (*workers, *launcher)]
    own = read[-1][1] if launcher else None
    if "Failed" in conditions:
        cause = next((each for _, each in read if each.failed), None)
        return _failure(seen.obj, conditions["Failed"], cause)
    if own and own.state is State.SUCCESS:  # with a helper still running, no operator would say so
        return own
    if "Succeeded" in conditions:
        return Phase(State.SUCCESS)
    if "Suspended" in conditions:
        return Phase(State.QUEUED, "the MPIJob is suspended")
    for pod, each in read:
        if each.failed and not _may_recover(pod, seen, launcher):
            return each
    recheck_at = next_recheck(each for _, each in read)
    if "Restarting" in conditions:
        return Phase(State.RUNNING, "the MPI operator is restarting it", recheck_at=recheck_at)
    if "Running" in conditions:
        return Phase(State.RUNNING, recheck_at=recheck_at)
    if not seen.pods and not (seen.obj.get("status") or {}).get("startTime"):
        return _unnoticed(seen)
    waiting = (f"pod {name_of(pod)}: {each.reason}" for pod, each in read if each.reason)
    return Phase(State.QUEUED, next(waiting, "job created"), recheck_at=recheck_at)


def _may_recover(pod: Json, seen: Observation, launcher: list[Json]) -> bool:
    """Whether the Task asked for a retry, within the attempt, that covers this pod's failure."""
    if pods.phase(pod) == "Pending" and not any(map(_has_run, pods.container_statuses(pod))):
        return False  # what cannot start never fails in the operator's eyes, so is never retried
    block = (seen.attempt.task.spec.model_extra or {}).get("mpi") or {}
    of_launcher, of_workers, policy = _parts(Mpi.model_validate(block))
    role = of_launcher if pod in launcher else of_workers
    if role.restart_policy != "Never" and not pods.has_ended(pod):
        return True
    # A launcher that waits for a dead worker is never created, so there is nothing to retry.
    return bool(policy.backoff_limit and launcher)


def _has_run(container: Json) -> bool:
    states = (container.get(field, {}) for field in ("state", "lastState"))
    return any(state.get("terminated", {}).get("exitCode") for state in states)


def _failure(job: Json, condition: Json, cause: Phase | None) -> Phase:
    reason = condition.get("reason") or ""
    said = ": ".join(
        filter(None, (f"MPIJob {name_of(job)} failed", reason, condition.get("message")))
    )
    # At a deadline the operator kills the pods, which then look as if the system had.
    if cause is None or cause.failure is None or "DeadlineExceeded" in reason:
        cause, failure = Phase(State.RETRYABLE_FAILURE), Failure("DownstreamSystemError", said)
    else:
        failure = replace(cause.failure, message=f"{said}: {cause.failure.message}")
    if reason == "MPIJobEvicted":
        failure = replace(failure, kind=ErrorKind.SYSTEM)
    return replace(cause, failure=failure)


def _unnoticed(seen: Observation) -> Phase:
    timeout = seen.attempt.settings.mpi.start_timeout
    due = created_at(seen.obj) + timeout if timeout else None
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
