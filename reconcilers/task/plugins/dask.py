"""Runs a Task as a DaskJob: the program in a runner pod, beside a scheduler and workers.

The operator's status only echoes the runner's pod phase, and stands still if that pod is deleted or
has a helper that outlives the program. So the runner is read first, and the status fills the gaps.
"""

from dataclasses import replace

from pydantic import Field

from controller import Json, Kind, Model, Quantity
from mappers.labels import labels_of
from reconcilers import pods
from reconcilers.task import (
    Attempt,
    BasePod,
    ErrorKind,
    Observation,
    Phase,
    Plugin,
    State,
    base_pod,
    read_pod,
)
from reconcilers.task.plugins._roles import (
    MOST_WORKERS,
    Role,
    created_at,
    epoch,
    name_of,
    next_recheck,
    serving_pod,
)
from reconcilers.workloads import walk

# The operator puts these labels on its pods, and looks the scheduler's ports up by these names.
_CLUSTER, _COMPONENT = "dask.org/cluster-name", "dask.org/component"
_PORTS = {"tcp-comm": 8786, "http-dashboard": 8787}
_LONGEST_NAME = 53  # characters, so that the Service <name>-scheduler fits in 63
_CACHE_LAG_S = 30.0  # how far our view of pods may trail our view of the job
_STARTING = {
    None: "waits for the Dask operator",
    "JobCreated": "job created",
    "ClusterCreated": "cluster created",
}


class Scheduler(Role):
    """The scheduler's pod. Like the program's own, it is never interruptible."""


class Workers(Role):
    """The workers' pods. Each takes its threads and its memory limit from its resources."""

    replicas: int = Field(default=1, ge=1, le=MOST_WORKERS)
    """How many."""


class Dask(Model):
    """Gives the program a Dask cluster of its own, which distributed.Client() finds by itself."""

    scheduler: Scheduler | None = None
    workers: Workers | None = None


def build(config: Dask, attempt: Attempt) -> Json:
    runner = base_pod(attempt, interruptible=False).as_role("job-runner", keep_command=True)
    runner.spec["restartPolicy"] = "Never"
    cluster = {
        "scheduler": _scheduler(config.scheduler or Scheduler(), attempt),
        "worker": _workers(config.workers or Workers(), attempt),
    }
    return {"spec": {"job": _template(runner), "cluster": {"spec": cluster}}}


def _scheduler(config: Scheduler, attempt: Attempt) -> Json:
    pod = serving_pod(attempt, config, "scheduler", interruptible=False)
    pod.primary["args"] = ["dask", "scheduler"]
    pod.primary["ports"] = [
        {"name": name, "containerPort": port, "protocol": "TCP"} for name, port in _PORTS.items()
    ]
    service = {
        "type": attempt.settings.dask.service_type,
        "selector": {_CLUSTER: attempt.name, _COMPONENT: "scheduler"},
        "ports": [
            {"name": name, "port": port, "targetPort": name, "protocol": "TCP"}
            for name, port in _PORTS.items()
        ],
    }
    return _deployable(pod) | {"service": service}


def _workers(config: Workers, attempt: Attempt) -> Json:
    pod = serving_pod(attempt, config, "dask-worker")
    args = pod.primary["args"] = ["dask", "worker", "--name", "$(DASK_WORKER_NAME)"]
    resources = pod.primary.get("resources", {})
    amounts = resources.get("requests", {}) | resources.get("limits", {})
    for flag, resource in (("--nthreads", "cpu"), ("--memory-limit", "memory")):
        # As plain numbers, since Dask reads units differently. To Dask, 0 is the whole node.
        if amount := int(Quantity(amounts.get(resource, 0))):
            args += [flag, str(amount)]
    return _deployable(pod) | {"replicas": config.replicas}


def _deployable(pod: BasePod) -> Json:
    """The operator wraps it in a Deployment, which allows no other policy and no deadline."""
    pod.spec["restartPolicy"] = "Always"
    pod.spec.pop("activeDeadlineSeconds", None)
    return _template(pod)


def _template(pod: BasePod) -> Json:
    """The operator's CRD takes the port of a probe or a hook only as a string, so as a name."""
    for container in (*pod.spec.get("initContainers", ()), *pod.spec["containers"]):
        for node in list(walk(container)):
            for action in filter(None, (node.get("httpGet"), node.get("tcpSocket"))):
                if isinstance(action, dict) and isinstance(action.get("port"), int):
                    action["port"] = _port_name(container, action["port"])
    return pod.template()


def _port_name(container: Json, number: int) -> str:
    ports = container.setdefault("ports", [])
    for port in ports:
        if port.get("containerPort") == number and port.get("protocol", "TCP") == "TCP":
            return str(port.setdefault("name", f"port-{number}"))
    ports.append({"name": f"port-{number}", "containerPort": number, "protocol": "TCP"})
    return f"port-{number}"


def phase(seen: Observation) -> Phase:
    said = (seen.obj.get("status") or {}).get("jobStatus") or None
    runner = next(iter(_component(seen, "job-runner")), None)
    if runner and pods.is_terminating(runner):  # how it exits is no longer the program's doing
        return replace(_runner_lost(seen), logs=read_pod(runner, seen).logs)
    own = read_pod(runner, seen) if runner else None
    if own and own.ended:
        return own
    logs = own.logs if own else ()
    if said == "Successful":
        return Phase(State.SUCCESS, logs=logs)
    if said == "Failed":
        message = f"DaskJob {name_of(seen.obj)} failed, and its runner pod does not say why"
        return replace(Phase.retryable("DownstreamSystemError", message), logs=logs)
    so_far = own or _without_runner(said, seen)
    return so_far if so_far.ended else _with_cluster(so_far, seen)


def _component(seen: Observation, name: str) -> list[Json]:
    return [pod for pod in seen.pods if labels_of(pod).get(_COMPONENT) == name]


def _without_runner(said: str | None, seen: Observation) -> Phase:
    # The runner is created before the status says so, and before any of the cluster's pods.
    existed = [created_at(pod) for pod in seen.pods]
    if started := (seen.obj.get("status") or {}).get("startTime"):
        existed.append(epoch(started))
    due = min(existed) + _CACHE_LAG_S if existed and said in ("ClusterCreated", "Running") else None
    if due and seen.now >= due:
        return _runner_lost(seen)
    if said in _STARTING:
        return Phase(State.INITIALIZING, _STARTING[said], recheck_at=due)
    if said == "Running":
        return Phase(State.RUNNING, recheck_at=due)
    return Phase(State.UNCHANGED, f"the Dask operator reports {said}")


def _runner_lost(seen: Observation) -> Phase:
    message = f"pod {name_of(seen.obj)}-runner, or its DaskJob, was deleted by someone else"
    return Phase.retryable("ResourceDeletedExternally", message, ErrorKind.SYSTEM)


def _with_cluster(runner: Phase, seen: Observation) -> Phase:
    """A program whose scheduler or workers never start would wait for them for ever."""
    for component in ("scheduler", "worker"):
        members = [pod for pod in _component(seen, component) if not pods.is_terminating(pod)]
        crashes = [_crash(pod) for pod in members if pods.phase(pod) == "Running"]
        if crashes:  # Dask gets by with fewer workers, and the kubelet restarts what crashes
            runner = replace(runner, reason=runner.reason or next(filter(None, crashes), ""))
            continue
        starting = [read_pod(pod, seen) for pod in members if pods.phase(pod) == "Pending"]
        if stuck := next((each for each in starting if each.failed), None):
            return replace(stuck, logs=runner.logs)
        waits = f"waits for a {component}: {starting[0].reason}" if starting else ""
        runner = replace(
            runner, reason=runner.reason or waits, recheck_at=next_recheck([runner, *starting])
        )
    return runner


def _crash(pod: Json) -> str | None:
    for status in pods.container_statuses(pod):
        last = status.get("lastState", {}).get("terminated")
        if last and "waiting" in status.get("state", {}):
            cause = f"exit code {last['exitCode']} ({last.get('reason', 'Error')})"
            return f"container {status['name']} of pod {name_of(pod)} restarts after {cause}"
    return None


plugin = Plugin(
    name="dask",
    config=Dask,
    kind=Kind("kubernetes.dask.org/*", "DaskJob", "daskjobs"),
    build=build,
    phase=phase,
    longest_name=_LONGEST_NAME,
    default_version="v1",
)
