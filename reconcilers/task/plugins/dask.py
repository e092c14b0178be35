"""Runs a Task as a DaskJob: the program in a runner pod, beside a scheduler and workers.

The DaskJob's status only repeats the phase of the runner pod, and stops changing if that pod is
deleted or has a sidecar that outlives the program. So the runner pod is read before the status.
"""

from dataclasses import replace

from controller import Json, Kind, Model, Quantity
from mappers.labels import labels_of
from reconcilers import pods
from reconcilers.pods import name_of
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
from reconcilers.task.plugins._common import RoleConfig, WorkersConfig, job_of, supporting_pod
from reconcilers.task.pod.code import FOLDER
from reconcilers.times import created_at, earliest
from reconcilers.workloads import RunState, Verdict, verdicts, walk

# The operator puts these labels on its pods, and looks the scheduler's ports up by these names.
_CLUSTER, _COMPONENT = "dask.org/cluster-name", "dask.org/component"
_PORTS = {"tcp-comm": 8786, "http-dashboard": 8787}
_LONGEST_NAME = 53  # characters, so that the Service <name>-scheduler fits in 63
_CACHE_LAG_S = 30.0  # how far our view of pods may trail our view of the job
_STARTING = {
    RunState.NEW: "waits for the Dask operator",
    RunState.CREATED: "job created",
    RunState.STARTING: "cluster created",
}


class DaskScheduler(RoleConfig):
    """The scheduler's pod. Like the pod that runs the program, it is never interruptible."""


class DaskWorkers(WorkersConfig):
    """The workers' pods. Each takes its threads and its memory limit from its resources."""


class Dask(Model):
    """Gives the program a Dask cluster of its own, which distributed.Client() finds by itself."""

    scheduler: DaskScheduler | None = None
    workers: DaskWorkers | None = None


def build(config: Dask, attempt: Attempt) -> Json:
    runner = base_pod(attempt, interruptible=False).as_role("job-runner", keep_command=True)
    runner.spec["restartPolicy"] = "Never"
    cluster = {
        "scheduler": _scheduler(config.scheduler or DaskScheduler(), attempt),
        "worker": _workers(config.workers or DaskWorkers(), attempt),
    }
    return {"spec": {"job": _template(runner), "cluster": {"spec": cluster}}}


def _scheduler(config: DaskScheduler, attempt: Attempt) -> Json:
    pod = supporting_pod(attempt, config, "scheduler", interruptible=False)
    pod.primary["args"] = ["dask", "scheduler", *_imports_from_folder(attempt)]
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
    return _deployment_template(pod) | {"service": service}


def _workers(config: DaskWorkers, attempt: Attempt) -> Json:
    pod = supporting_pod(attempt, config, "dask-worker")
    args = pod.primary["args"] = ["dask", "worker", "--name", "$(DASK_WORKER_NAME)"]
    args += _imports_from_folder(attempt)
    resources = pod.primary.get("resources", {})
    amounts = resources.get("requests", {}) | resources.get("limits", {})
    for flag, resource in (("--nthreads", "cpu"), ("--memory-limit", "memory")):
        # Dask reads units differently, so it gets plain numbers. It would take 0 as the whole node.
        if amount := int(Quantity(amounts.get(resource, 0))):
            args += [flag, str(amount)]
    return _deployment_template(pod) | {"replicas": config.replicas}


def _imports_from_folder(attempt: Attempt) -> list[str]:
    """Dask pickles a module's functions by name. PYTHONPATH would replace that of the image."""
    preload = f"import sys; sys.path.insert(0, {FOLDER!r})"
    return ["--preload", preload] if attempt.task.spec.code else []


def _deployment_template(pod: BasePod) -> Json:
    """The operator puts the pod in a Deployment, which must always restart and has no deadline."""
    pod.spec["restartPolicy"] = "Always"
    pod.spec.pop("activeDeadlineSeconds", None)
    return _template(pod)


def _template(pod: BasePod) -> Json:
    """Refers to the port of each probe or hook by name, since the operator's CRD needs a string."""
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
    verdict = verdicts.of_dask_job(job_of(seen))
    runner = next(iter(_component(seen, "job-runner")), None)
    current = read_pod(runner, seen) if runner else _without_runner(verdict, seen)
    if runner and pods.is_terminating(runner):  # the deletion decides its exit, not the program
        return replace(_runner_lost(seen), logs=current.logs)
    if current.ended:
        return current
    if verdict.state is RunState.SUCCEEDED:
        return Phase(State.SUCCESS, logs=current.logs)
    if verdict.state is RunState.FAILED:
        message = f"{verdict.cause}, and its runner pod does not say why"
        return replace(Phase.retryable("DownstreamSystemError", message), logs=current.logs)
    return _with_cluster(current, seen)


def _component(seen: Observation, name: str) -> list[Json]:
    return [pod for pod in seen.pods if labels_of(pod).get(_COMPONENT) == name]


def _without_runner(verdict: Verdict, seen: Observation) -> Phase:
    # The operator creates the runner before it reports these states, and before any other pod.
    existed_at = earliest(verdict.started_at, *map(created_at, seen.pods))
    expected = verdict.state in (RunState.STARTING, RunState.RUNNING)
    due = existed_at + _CACHE_LAG_S if existed_at and expected else None
    if due and seen.now >= due:
        return _runner_lost(seen)
    if verdict.state in _STARTING:
        return Phase(State.INITIALIZING, _STARTING[verdict.state], recheck_at=due)
    if verdict.state is RunState.RUNNING:
        return Phase(State.RUNNING, recheck_at=due)
    return Phase(State.UNCHANGED, f"the Dask operator reports {verdict.reason}")


def _runner_lost(seen: Observation) -> Phase:
    message = f"pod {name_of(seen.obj)}-runner, or its DaskJob, was deleted by someone else"
    return Phase.retryable("ResourceDeletedExternally", message, ErrorKind.SYSTEM)


def _with_cluster(runner: Phase, seen: Observation) -> Phase:
    """Fails if the scheduler or all workers cannot start, since the program would wait for ever."""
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
        recheck_at = earliest(*(each.recheck_at for each in (runner, *starting)))
        runner = replace(runner, reason=runner.reason or waits, recheck_at=recheck_at)
    return runner


def _crash(pod: Json) -> str | None:
    for name, last in pods.containers_in(pod, "terminated", "lastState").items():
        if name in pods.containers_in(pod, "waiting"):
            cause = f"exit code {last['exitCode']} ({last.get('reason', 'Error')})"
            return f"container {name} of pod {name_of(pod)} restarts after {cause}"
    return None


plugin = Plugin(
    name="dask",
    config=Dask,
    kind=Kind("kubernetes.dask.org/*", "DaskJob", "daskjobs"),
    build=build,
    phase=phase,
    longest_name=_LONGEST_NAME,
    needs_isolation=lambda settings: settings.dask.is_isolated,
)
