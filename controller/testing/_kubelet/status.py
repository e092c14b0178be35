"""Describes a pod's lifecycle as the status that a kubelet would write."""

from datetime import UTC, datetime

from controller._objects.kinds import Json
from controller.testing._kubelet.lifecycle import ContainerAttempt, ContainerLifecycle, PodLifecycle

HOST_IP = "127.0.0.1"


def pod_status(life: PodLifecycle, address: str, before: Json, now: float) -> Json:
    """The fields that a node owns. `before` is the last result, for the times of transitions."""
    phase = _phase(life)
    waiting = "PodInitializing" if life.init else "ContainerCreating"
    status: Json = {
        "phase": phase,
        "conditions": _conditions(life, phase, before.get("conditions", []), now),
        "startTime": _timestamp(life.started),
        "hostIP": HOST_IP,
        "hostIPs": [{"ip": HOST_IP}],
        "podIP": address,
        "podIPs": [{"ip": address}],
        "containerStatuses": [_container(each, each.running, waiting) for each in life.main],
    }
    if life.init:
        status["initContainerStatuses"] = [
            _container(each, each.running if each in life.sidecars else each.succeeded, waiting)
            for each in life.init
        ]
    if life.finished and life.deadline_exceeded:
        status["reason"] = "DeadlineExceeded"
        status["message"] = "Pod was active on the node longer than the specified deadline"
    return status


def _phase(life: PodLifecycle) -> str:
    if not life.finished:
        return "Running" if life.initialized else "Pending"
    succeeded = not life.deadline_exceeded and all(each.succeeded for each in life.main)
    return "Succeeded" if succeeded else "Failed"


def _conditions(life: PodLifecycle, phase: str, before: list[Json], now: float) -> list[Json]:
    ready = all(each.running for each in life.main + life.sidecars)
    unready = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}.get(phase, "ContainersNotReady")
    since = {(each["type"], each["status"]): each["lastTransitionTime"] for each in before}
    return [
        {
            "type": kind,
            "status": str(holds),
            "reason": None if holds else reason,  # In a patch, null removes the field.
            "lastTransitionTime": since.get((kind, str(holds)), _timestamp(now)),
        }
        for kind, holds, reason in (
            ("PodReadyToStartContainers", not life.finished, None),
            ("Initialized", life.initialized, "ContainersNotInitialized"),
            ("ContainersReady", ready, unready),
            ("Ready", ready, unready),
        )
    ]


def _container(container: ContainerLifecycle, ready: bool, waiting: str) -> Json:
    state: Json = {"waiting": {"reason": waiting}}
    last = container.previous
    if container.backing_off:
        message = f"back-off restarting failed container {container.spec['name']}"
        state = {"waiting": {"reason": "CrashLoopBackOff", "message": message}}
        last = container.current
    elif container.current:
        state = _state(container.current)
    return {
        "name": container.spec["name"],
        "image": container.spec["image"],
        "imageID": "",
        "ready": ready,
        "started": container.running,
        "restartCount": container.restarts,
        "state": state,
        "lastState": _state(last) if last else {},
    }


def _state(attempt: ContainerAttempt) -> Json:
    if attempt.exit is None:
        return {"running": {"startedAt": _timestamp(attempt.started)}}
    return {
        "terminated": {
            "exitCode": attempt.exit.code,
            "reason": attempt.exit.reason,
            "message": attempt.exit.message,
            "startedAt": _timestamp(attempt.started),
            "finishedAt": _timestamp(attempt.exit.time),
        }
    }


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
