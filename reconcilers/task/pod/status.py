"""What a pod's status means for an attempt. Pure."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from controller import Json
from reconcilers import pods
from reconcilers.task.phases import ErrorKind, Exit, LogSource, Phase, State
from reconcilers.task.plugin import Observation

_ON_ITS_WAY = ("", "ContainerCreating", "PodInitializing")
_NODE_WENT_AWAY = ("Shutdown", "Terminated", "NodeShutdown", "NodeAffinity")
_DISPLACED = ("Evicted", "Preempting")
_REFUSED_BY_NODE = ("OutOf", "UnexpectedAdmissionError")  # prefixes, as in OutOfcpu
_KILLED = (137, 247)  # SIGKILL as a shell reports it (128 + 9), and as Python passes it on (-9)
_LONGEST_QUOTE = 200  # characters of a container's last words in a failure's message


def read_pod(
    pod: Json, seen: Observation, *, primary: str | None = None, suffix: str = " (User)"
) -> Phase:
    """The phase that one pod gives. `primary` is its deciding container, by default the first."""
    primary = primary or _container_names(pod)[0]
    stage, exits = pods.phase(pod), _exits(pod)
    # A helper that cannot start keeps a pod Pending, whatever the primary has done.
    started = stage != "Pending" or primary in exits
    if not started:
        phase = _pending(pod, seen)
    elif stage == "Failed":
        exits = _exits(pod, "lastState") | exits
        phase = _failure(pod, primary, exits)
    elif stage == "Succeeded":
        phase = _completion(pod, primary, exits)
    elif stage in ("Pending", "Running"):
        phase = _running(pod, primary, exits)
    else:
        phase = Phase(State.UNCHANGED, f"the state of pod {pod['metadata']['name']} is {stage}")
    return replace(
        phase,
        logs=(LogSource(pod, primary, suffix),) if started else (),
        exit=_exit(pod, primary, exits, failed=phase.failed) if phase.ended else None,
    )


def _pending(pod: Json, seen: Observation) -> Phase:
    scheduled = _condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        return _unscheduled(pod, scheduled, seen)
    verdicts = [
        _waiting(pod, waiting, seen)
        for status in pods.container_statuses(pod)
        if (waiting := status.get("state", {}).get("waiting")) is not None
    ]
    if not verdicts:
        return Phase(State.QUEUED, "Scheduling")
    worst = max(verdicts, key=_severity)
    deadlines = [each.recheck_at for each in verdicts if each.recheck_at is not None]
    return worst if worst.ended else replace(worst, recheck_at=min(deadlines, default=None))


def _unscheduled(pod: Json, scheduled: Json, seen: Observation) -> Phase:
    reason = _joined(":", scheduled.get("reason"), scheduled.get("message")) or "Scheduling"
    timeout = seen.attempt.settings.pod.pending_timeout
    deadline = _after(pod["metadata"].get("creationTimestamp"), timeout) if timeout else None
    if deadline is not None and seen.now >= deadline:
        message = f"pod {pod['metadata']['name']} found no node in {timeout:g}s: {reason}"
        return Phase.retryable("PodPendingTimeout", message)
    return Phase(State.QUEUED, reason, recheck_at=deadline)


def _waiting(pod: Json, waiting: Json, seen: Observation) -> Phase:
    settings, ready = seen.attempt.settings.pod, _condition(pod, "Ready")
    code = _joined("|", ready.get("reason"), waiting.get("reason"))
    message = _joined("|", ready.get("message"), waiting.get("message"))
    initializing = Phase(State.INITIALIZING, _joined(": ", code, message))
    match waiting.get("reason") or "":
        case reason if reason in (*_ON_ITS_WAY, "ErrImagePull"):
            return initializing
        case "ImagePullBackOff":
            fail, grace = Phase.retryable, settings.image_pull_backoff_grace_period
        case "CreateContainerError":
            fail, grace = Phase.permanent, settings.create_container_error_grace_period
        case "CreateContainerConfigError":
            fail, grace = Phase.permanent, settings.create_container_config_error_grace_period
        case "InvalidImageName":
            fail, grace = Phase.permanent, 0
        case _:
            return Phase.retryable(code, message or code, ErrorKind.SYSTEM)
    since = ready.get("lastTransitionTime") or pod["metadata"].get("creationTimestamp")
    deadline = _after(since, grace)
    # With no grace period the node's clock is not consulted: it may be ahead of ours.
    if grace and (deadline is None or seen.now < deadline):
        return replace(initializing, recheck_at=deadline)
    return fail(code, message or code)


def _severity(phase: Phase) -> tuple[bool, ...]:
    """Among equals the user's fault comes first, and a pull in trouble before a quiet wait."""
    return (
        phase.state is State.PERMANENT_FAILURE,
        phase.failed,
        phase.failure is not None and phase.failure.kind is ErrorKind.USER,
        phase.recheck_at is not None,
        "ErrImagePull" in phase.reason,
    )


def _running(pod: Json, primary: str, exits: Mapping[str, Json]) -> Phase:
    if _is_about_to_end(pod, exits):
        return Phase(State.RUNNING)
    if primary in exits:
        if exits[primary].get("exitCode"):
            return _failure(pod, primary, exits)
        return _completion(pod, primary, {primary: exits[primary]})
    reported = [each["name"] for each in pod["status"].get("containerStatuses", ())]
    if primary not in (reported or _container_names(pod)):
        message = f"pod {pod['metadata']['name']} reports no container named {primary}"
        return Phase.permanent("PrimaryContainerMissing", message)
    return Phase(State.RUNNING)


def _is_about_to_end(pod: Json, exits: Mapping[str, Json]) -> bool:
    """A kubelet reports the exits a moment before the pod's end. A verdict in between would have
    the pod stopped or deleted as one that lingers, and an array's member would lose its log."""
    stays_down = pod["spec"].get("restartPolicy") == "Never"
    return stays_down and all(name in exits for name in _container_names(pod))


def _completion(pod: Json, primary: str, exits: Mapping[str, Json]) -> Phase:
    """Exit 0 can hide a child that was killed, or a program that was told to stop early."""
    if _out_of_memory(exits) or _disruption(pod):
        return _failure(pod, primary, exits)
    return Phase(State.SUCCESS)


def _failure(pod: Json, primary: str, exits: Mapping[str, Json]) -> Phase:
    reason, message = pod["status"].get("reason") or "", _describe(pod, exits)
    interrupted = Phase.retryable("Interrupted", message, ErrorKind.SYSTEM)
    if reason in _NODE_WENT_AWAY:
        return interrupted
    if _out_of_memory(exits):
        return Phase.retryable("OOMKilled", message)
    if reason in _DISPLACED or _disruption(pod):
        return interrupted
    if reason == "DeadlineExceeded":  # the pod's own, whatever signal it took to stop it
        return Phase.retryable(reason, message)
    if exits.get(primary, {}).get("exitCode") in _KILLED:
        return interrupted
    if (culprit := _culprit(pod, primary, exits)) is not None:
        return Phase.retryable(reason or culprit.get("reason") or "UnknownError", message)
    if reason and not reason.startswith(_REFUSED_BY_NODE):
        return Phase.retryable(reason, message)
    return Phase.retryable(reason or "UnknownError", message, ErrorKind.SYSTEM)


def _describe(pod: Json, exits: Mapping[str, Json]) -> str:
    status = pod["status"]
    causes = [
        _joined(": ", status.get("reason"), status.get("message"))
        or _joined(": ", _disruption(pod).get("reason"), _disruption(pod).get("message"))
    ]
    for name, ended in exits.items():
        reason = f" ({ended['reason']})" if ended.get("reason") else ""
        last_line = (ended.get("message") or "").strip().rpartition("\n")[2][:_LONGEST_QUOTE]
        what = f"container {name} exited with code {ended.get('exitCode', 0)}{reason}"
        causes.append(_joined(": ", what, last_line))
    return _joined("; ", *causes) or f"pod {pod['metadata']['name']} failed, and gave no reason"


def _exit(pod: Json, primary: str, exits: Mapping[str, Json], *, failed: bool) -> Exit:
    name, node = pod["metadata"]["name"], pod.get("spec", {}).get("nodeName")
    ended = (_culprit(pod, primary, exits) if failed else None) or exits.get(primary)
    if ended is None:
        return Exit(name, node)
    return Exit(name, node, ended.get("exitCode", 0), ended.get("message") if failed else None)


def _culprit(pod: Json, primary: str, exits: Mapping[str, Json]) -> Json | None:
    """The final state of the container that is to blame: the primary, if it is among them."""
    own = exits.get(primary, {})
    if own.get("exitCode") or _out_of_memory({primary: own}):
        return own
    return _out_of_memory(exits) or next((end for _, end in pods.failed_containers(pod)), None)


def _out_of_memory(exits: Mapping[str, Json]) -> Json | None:
    return next((end for end in exits.values() if "OOMKilled" in (end.get("reason") or "")), None)


def _exits(pod: Json, state: str = "state") -> dict[str, Json]:
    """How each container ended, by name."""
    return {
        status["name"]: ended
        for status in pods.container_statuses(pod)
        if (ended := status.get(state, {}).get("terminated")) is not None
    }


def _disruption(pod: Json) -> Json:
    condition = _condition(pod, "DisruptionTarget")
    return condition if condition.get("status") == "True" else {}


def _condition(pod: Json, name: str) -> Json:
    conditions = pod.get("status", {}).get("conditions") or ()
    return next((each for each in conditions if each.get("type") == name), {})


def _container_names(pod: Json) -> list[str]:
    containers = pod.get("spec", {}).get("containers") or pod.get("status", {}).get(
        "containerStatuses", ()
    )
    return [each["name"] for each in containers] or [""]


def _after(timestamp: str | None, seconds: float) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() + seconds if timestamp else None


def _joined(separator: str, *parts: str | None) -> str:
    return separator.join(filter(None, parts))
