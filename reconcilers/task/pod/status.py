"""Turns a pod's status into the phase of an attempt."""

import re
from collections.abc import Mapping
from dataclasses import replace

from controller import Json
from reconcilers import pods
from reconcilers.disruptions import disruption_of
from reconcilers.task.phases import ErrorKind, Exit, LogSource, Phase, State
from reconcilers.task.plugin import Observation
from reconcilers.times import created_at, earliest, seconds

_OWN_FAULT = re.compile(  # in the kubelet's message. Any other error may be the node's, and pass
    r"not found|no such file|no command|not an executable|permission denied|couldn't find key"
    r"|runAsNonRoot|runAsUser|invalid|unable to find (user|group)"
)
_MISSING_SOURCE = re.compile(r'(secret|configmap) "[^"]*" not found|references non-existent')
_EVENT_POLL_S, _LONGEST_SETUP_S = 5.0, 3600.0
_REFUSED_BY_NODE = ("OutOf", "UnexpectedAdmissionError")  # prefixes, as in OutOfcpu
_KILLED = (137, 247)  # SIGKILL as a shell reports it (128 + 9), and as Python passes it on (-9)
_MAX_QUOTED = 200  # characters of a container's last log line that go into a failure's message


def read_pod(
    pod: Json, seen: Observation, *, primary: str | None = None, suffix: str = " (User)"
) -> Phase:
    """The phase that one pod gives. The container `primary`, by default the first, decides it."""
    primary = primary or _container_names(pod)[0]
    stage, exits = pods.phase(pod), pods.containers_in(pod, "terminated")
    # A helper that cannot start keeps a pod Pending, whatever the primary has done.
    started = stage != "Pending" or primary in exits
    if not started:
        phase = _pending(pod, seen)
    elif stage == "Failed":
        exits = pods.containers_in(pod, "terminated", "lastState") | exits
        phase = _failure(pod, primary, exits)
    elif stage == "Succeeded":
        phase = _completion(pod, primary, exits)
    elif stage in ("Pending", "Running"):
        phase = _running(pod, primary, exits)
    else:
        phase = Phase(State.UNCHANGED, f"the state of pod {pods.name_of(pod)} is {stage}")
    return replace(
        phase,
        logs=(LogSource(pod, primary, suffix),) if started else (),
        exit=_exit(pod, primary, exits, failed=phase.failed) if phase.ended else None,
    )


def _pending(pod: Json, seen: Observation) -> Phase:
    scheduled = pods.condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        return _unscheduled(pod, scheduled, seen)
    if pod.get("spec", {}).get("nodeName") and not any(pods.container_statuses(pod)):
        return _unreported(pod, seconds(scheduled.get("lastTransitionTime")), seen)
    phases = [_waiting(pod, each, seen) for each in pods.containers_in(pod, "waiting").values()]
    worst = max(phases, key=_severity, default=Phase(State.QUEUED, "Scheduling"))
    recheck_at = earliest(*(each.recheck_at for each in phases))
    return worst if worst.ended else replace(worst, recheck_at=recheck_at)


def _unscheduled(pod: Json, scheduled: Json, seen: Observation) -> Phase:
    reason = _joined(":", scheduled.get("reason"), scheduled.get("message")) or "Scheduling"
    if scheduled.get("reason") == "SchedulingGated" and not pods.other_gates(pod):
        reason = "Scheduling"  # Moorage opens its own gate, so there is nothing to act on.
    timeout = seen.attempt.settings.pod.pending_timeout
    deadline = seen.counted_from(created_at(pod)) + timeout if timeout else None
    if deadline and seen.now >= deadline:
        message = f"pod {pods.name_of(pod)} found no node in {timeout:g}s: {reason}"
        return Phase.retryable("PodPendingTimeout", message)
    return Phase(State.QUEUED, reason, recheck_at=deadline)


def _unreported(pod: Json, bound_at: float, seen: Observation) -> Phase:
    deadline = _since(bound_at, pod, seen) + seen.attempt.settings.pod.mount_grace_period
    if seen.now < deadline:
        return Phase(State.QUEUED, "Scheduling", recheck_at=deadline)
    message = f"the node {pod['spec']['nodeName']} has not taken up the pod {pods.name_of(pod)}"
    return Phase.retryable("PodNotReadyToStart", message, ErrorKind.SYSTEM)


def _waiting(pod: Json, waiting: Json, seen: Observation) -> Phase:
    settings, ready = seen.attempt.settings.pod, pods.condition(pod, "Ready")
    code = _joined("|", ready.get("reason"), waiting.get("reason"))
    message = _joined("|", ready.get("message"), waiting.get("message"))
    initializing = Phase(State.INITIALIZING, _joined(": ", code, message))
    reason, said = waiting.get("reason") or "", waiting.get("message") or ""
    if reason == "ErrImagePull":
        return initializing
    if reason in pods.STARTING_REASONS:
        return _being_set_up(pod, initializing, seen)
    failure = Phase.retryable(code, message or code, ErrorKind.SYSTEM)
    grace = settings.create_container_error_grace_period
    if reason == "ImagePullBackOff":
        failure = Phase.retryable(code, message or code)
        grace = settings.image_pull_backoff_grace_period
    elif reason == "InvalidImageName":
        failure, grace = Phase.permanent(code, message or code), 0
    elif reason.startswith("CreateContainer") and _OWN_FAULT.search(said):
        failure = Phase.permanent(code, message or code)
        if reason == "CreateContainerConfigError":
            grace = settings.create_container_config_error_grace_period
    changed = _since(seconds(ready.get("lastTransitionTime")), pod, seen)
    deadline = seen.kubelet_errors.since.get(pod["metadata"].get("uid", ""), changed) + grace
    # With no grace period the node's clock is not consulted: it may be ahead of ours.
    return replace(initializing, recheck_at=deadline) if grace and seen.now < deadline else failure


def _being_set_up(pod: Json, initializing: Phase, seen: Observation) -> Phase:
    settings, sandbox = seen.attempt.settings.pod, pods.condition(pod, "PodReadyToStartContainers")
    if sandbox.get("status") != "False":  # it is pulling images or running init containers
        return initializing
    name, error = pods.name_of(pod), seen.kubelet_errors.setup_error(pod)
    said = f"{error.reason}: {error.message}" if error else "see kubectl get events"
    is_own = error and _MISSING_SOURCE.search(error.message)
    if error and is_own and error.lasted >= settings.create_container_config_error_grace_period:
        return Phase.permanent(error.reason, f"pod {name}: {error.message}")
    if error and error.lasted >= settings.mount_grace_period:
        return Phase.retryable(error.reason, f"pod {name}: {error.message}", ErrorKind.SYSTEM)
    # The kubelet counts the first pull as part of the set-up, so without an error we wait long.
    since = _since(seconds(sandbox.get("lastTransitionTime")), pod, seen)
    if seen.now >= since + max(_LONGEST_SETUP_S, settings.mount_grace_period):
        message = f"pod {name} has not got its volumes, network and first image: {said}"
        return Phase.retryable("PodNotReadyToStart", message, ErrorKind.SYSTEM)
    reason = said if error else initializing.reason
    return replace(initializing, reason=reason, recheck_at=seen.now + _EVENT_POLL_S)


def _since(changed_at: float, pod: Json, seen: Observation) -> float:
    return seen.counted_from(changed_at or created_at(pod))


def _severity(phase: Phase) -> tuple[bool, ...]:
    """Failures rank highest, the user's above the system's. A failing pull outranks a wait."""
    return (
        phase.state is State.PERMANENT_FAILURE,
        phase.failed,
        phase.failure is not None and phase.failure.kind is ErrorKind.USER,
        phase.recheck_at is not None,
        "ErrImagePull" in phase.reason,
    )


def _running(pod: Json, primary: str, exits: Mapping[str, Json]) -> Phase:
    # A kubelet reports the containers' exits a moment before the pod's end. If the attempt ended in
    # between, we would stop or delete the pod as still running, and an array would lose its log.
    all_exited = all(name in exits for name in _container_names(pod))
    if all_exited and pod["spec"].get("restartPolicy") == "Never":
        return Phase(State.RUNNING)
    if primary in exits:
        if exits[primary].get("exitCode"):
            return _failure(pod, primary, exits)
        return _completion(pod, primary, {primary: exits[primary]})
    if primary not in _container_names(pod):  # by its spec, since its status may be incomplete
        message = f"pod {pods.name_of(pod)} has no container named {primary}"
        return Phase.permanent("PrimaryContainerMissing", message)
    return Phase(State.RUNNING)


def _completion(pod: Json, primary: str, exits: Mapping[str, Json]) -> Phase:
    """A pod can exit with 0 although a child process was killed, or the pod was evicted."""
    if _out_of_memory(exits) or pods.disruption(pod):
        return _failure(pod, primary, exits)
    return Phase(State.SUCCESS)


def _failure(pod: Json, primary: str, exits: Mapping[str, Json]) -> Phase:
    reason, message = pod["status"].get("reason") or "", _describe(pod, exits)
    interrupted = Phase.retryable("Interrupted", message, ErrorKind.SYSTEM)
    if disruption := disruption_of(pod):
        return Phase.disrupted(disruption)
    if reason == "NodeAffinity":  # its node has come back from a restart without a label
        return interrupted
    if _out_of_memory(exits):
        return Phase.retryable("OOMKilled", message)
    if reason == "Evicted" or pods.disruption(pod):
        return interrupted
    if reason == "DeadlineExceeded":  # the user set that deadline, even if it took a SIGKILL
        return Phase.retryable(reason, message)
    if exits.get(primary, {}).get("exitCode") in _KILLED:
        return interrupted
    if (failed := _failed_container(pod, primary, exits)) is not None:
        return Phase.retryable(reason or failed.get("reason") or "UnknownError", message)
    if reason and not reason.startswith(_REFUSED_BY_NODE):
        return Phase.retryable(reason, message)
    return Phase.retryable(reason or "UnknownError", message, ErrorKind.SYSTEM)


def _describe(pod: Json, exits: Mapping[str, Json]) -> str:
    status = pod["status"]
    source = status if status.get("reason") or status.get("message") else pods.disruption(pod)
    causes = [_joined(": ", source.get("reason"), source.get("message"))]
    init = {each["name"] for each in status.get("initContainerStatuses", ())}
    for name, ended in exits.items():
        if name in init and not (ended.get("exitCode") or _out_of_memory({name: ended})):
            continue
        reason = f" ({ended['reason']})" if ended.get("reason") else ""
        last_line = (ended.get("message") or "").strip().rpartition("\n")[2][:_MAX_QUOTED]
        what = f"container {name} exited with code {ended.get('exitCode', 0)}{reason}"
        causes.append(_joined(": ", what, last_line))
    return _joined("; ", *causes) or f"pod {pods.name_of(pod)} failed, and gave no reason"


def _exit(pod: Json, primary: str, exits: Mapping[str, Json], *, failed: bool) -> Exit:
    name, node = pods.name_of(pod), pod.get("spec", {}).get("nodeName")
    ended = (_failed_container(pod, primary, exits) if failed else None) or exits.get(primary)
    if ended is None:
        return Exit(name, node)
    return Exit(name, node, ended.get("exitCode", 0), ended.get("message") if failed else None)


def _failed_container(pod: Json, primary: str, exits: Mapping[str, Json]) -> Json | None:
    """The final state of the container that caused the failure. The primary is preferred."""
    own = exits.get(primary, {})
    if own.get("exitCode") or _out_of_memory({primary: own}):
        return own
    return _out_of_memory(exits) or next((end for _, end in pods.failed_containers(pod)), None)


def _out_of_memory(exits: Mapping[str, Json]) -> Json | None:
    return next((end for end in exits.values() if "OOMKilled" in (end.get("reason") or "")), None)


def _container_names(pod: Json) -> list[str]:
    reported = pod.get("status", {}).get("containerStatuses", ())
    return [each["name"] for each in pod.get("spec", {}).get("containers") or reported] or [""]


def _joined(separator: str, *parts: str | None) -> str:
    return separator.join(filter(None, parts))
