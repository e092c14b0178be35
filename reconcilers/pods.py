"""The cache of all pods: which fields it keeps, and functions that read a pod's status."""

from collections.abc import Iterator

from controller import Cluster, Event, Informer, Json, Kind, Manager, Quantity
from mappers.labels import (
    ADMISSION,
    APPWRAPPER,
    GATE,
    MESSAGE,
    OUTCOME_FINALIZER,
    PLACED_AT,
    PLANNED_NODE,
    PRIORITY,
    QUEUED,
    REPLACED,
    RUN,
    SUSPENDED,
    TIME_LIMIT,
    labels_of,
)
from reconcilers.resources import clamp_quantities

POD = Kind("v1", "Pod", "pods")
DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
STARTING_REASONS = ("", "ContainerCreating", "PodInitializing")  # of a container that waits

_METADATA = ("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "labels")
_METADATA_OF_OURS = (*_METADATA, "ownerReferences", "finalizers")
_SPEC = (
    "nodeName",
    "hostname",
    "overhead",
    "resources",
    "restartPolicy",
    "activeDeadlineSeconds",
    "priorityClassName",
)
_SPEC_OF_UNBOUND = (
    *_SPEC,
    "affinity",
    "nodeSelector",
    "tolerations",
    "topologySpreadConstraints",
    "volumes",
    "resourceClaims",
    "schedulerName",
    "schedulingGates",
)
_ANNOTATIONS = (
    PLANNED_NODE,
    PLACED_AT,
    REPLACED,
    ADMISSION,
    MESSAGE,
    PRIORITY,
    SUSPENDED,
    TIME_LIMIT,
    DEFAULT_CONTAINER,
)
_CONTAINER = ("name", "resources", "restartPolicy")
_STATUS_OF_OURS = ("phase", "reason", "message", "conditions")
_CONTAINER_STATUS = ("name", "containerID", "state", "lastState", "restartCount")


def watch_pods(source: Manager | Cluster) -> Informer:
    """Watches every namespace, whatever the manager's scope, since any pod uses node capacity."""
    return source.watch(POD, namespaces=(), transform=trim)


def trim(pod: Json) -> Json:
    """Keeps what the scheduler notices of a pod. Our own also keep their status."""
    labels, spec, status = labels_of(pod), pod.get("spec", {}), pod.get("status", {})
    is_held = OUTCOME_FINALIZER in pod["metadata"].get("finalizers", ())
    ours = RUN in labels or APPWRAPPER in labels or QUEUED in labels or is_held or is_gated(pod)
    kept = {
        "metadata": _only(pod["metadata"], _METADATA_OF_OURS if ours else _METADATA),
        "spec": _only(spec, _SPEC_OF_UNBOUND if ours and not spec.get("nodeName") else _SPEC),
        "status": _only(status, _STATUS_OF_OURS if ours else ("phase",)),
    }
    if ours and (annotations := _only(pod["metadata"].get("annotations", {}), _ANNOTATIONS)):
        kept["metadata"]["annotations"] = annotations
    if affinity := _only(spec.get("affinity", {}), ("podAffinity", "podAntiAffinity")):
        kept["spec"].setdefault("affinity", affinity)
    reported = {each["name"]: each for each in container_statuses(pod) if each.get("resources")}
    for group in ("initContainers", "containers"):
        if group in spec:
            kept["spec"][group] = [_trim_container(each, reported, pod) for each in spec[group]]
    if resources := spec.get("resources"):
        clamp_quantities(resources.get("requests"), resources.get("limits"))
    for group in ("initContainerStatuses", "containerStatuses") if ours else ():
        if group in status:
            kept["status"][group] = [_only(each, _CONTAINER_STATUS) for each in status[group]]
    return kept


def _trim_container(container: Json, reported: Json, pod: Json) -> Json:
    kept = _only(container, _CONTAINER)
    if ports := [port for port in container.get("ports", ()) if port.get("hostPort")]:
        kept["ports"] = ports
    resources = container.get("resources") or {}
    clamp_quantities(resources.get("requests"), resources.get("limits"))
    if status := reported.get(container.get("name", "")):
        desired = resources.get("requests", {})
        actual = [status["resources"].get("requests", {}), status.get("allocatedResources", {})]
        if any(each and each != desired for each in actual):
            kept["resources"] = _while_resizing(resources, actual, pod)
    return kept


def _while_resizing(resources: Json, actual: list[Json], pod: Json) -> Json:
    """A container takes the larger of its sizes, unless the node has refused the new one."""
    clamp_quantities(*actual)
    if condition(pod, "PodResizePending").get("reason") != "Infeasible":
        actual.append(resources.get("requests", {}))
    names = {name for each in actual for name in each}
    requests = {name: max((each.get(name, "0") for each in actual), key=Quantity) for name in names}
    return resources | {"requests": requests}


def is_gated(pod: Json) -> bool:
    return {"name": GATE} in pod.get("spec", {}).get("schedulingGates", ())


def other_gates(pod: Json) -> list[Json]:
    return [gate for gate in pod["spec"].get("schedulingGates") or () if gate != {"name": GATE}]


def add_gate(pod: Json) -> None:
    """For a pod that is yet to be created, or a template."""
    pod["spec"]["schedulingGates"] = [*other_gates(pod), {"name": GATE}]


def section(holder: Json, *path: str) -> Json:
    """The mapping at this path of a pod or a template. It is added if it is missing."""
    for field in path:
        if not holder.get(field):
            holder[field] = {}
        # A wrong type here is for the server to report.
        holder = holder[field] if isinstance(holder[field], dict) else {}
    return holder


def discard(holder: Json, field: str, *keys: str) -> None:
    """Remove keys from a field, and the field if that leaves it empty."""
    for key in keys:
        (holder.get(field) or {}).pop(key, None)
    if not holder.get(field):
        holder.pop(field, None)


def name_of(obj: Json) -> str:
    return str(obj["metadata"]["name"])


def phase(pod: Json) -> str:
    return str(pod.get("status", {}).get("phase", "Pending"))


def has_ended(pod: Json) -> bool:
    return phase(pod) in ("Succeeded", "Failed")


def is_terminating(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def container_statuses(pod: Json) -> Iterator[Json]:
    for group in ("initContainerStatuses", "containerStatuses"):
        yield from pod.get("status", {}).get(group, ())


def condition(pod: Json, name: str) -> Json:
    """Returns the condition of that type, or an empty one."""
    conditions = pod.get("status", {}).get("conditions") or ()
    return next((each for each in conditions if each.get("type") == name), {})


def disruption(pod: Json) -> Json:
    """The DisruptionTarget condition, or an empty one if that has cut nothing short.

    A drain also sets it on a pod that ended long ago.
    """
    found = condition(pod, "DisruptionTarget")
    if found.get("status") != "True":
        return {}
    ends = [each.get("finishedAt") for each in containers_in(pod, "terminated").values()]
    at = found.get("lastTransitionTime", "")
    return {} if has_ended(pod) and ends and all(end and end < at for end in ends) else found


def containers_in(pod: Json, state: str, field: str = "state") -> dict[str, Json]:
    """The details of each container that is `waiting` or `terminated`, by its name."""
    return {
        status["name"]: details
        for status in container_statuses(pod)
        if (details := status.get(field, {}).get(state)) is not None
    }


def failed_containers(pod: Json) -> Iterator[tuple[str, Json]]:
    """Yields the name and final state of each. Sidecars are left out: the kubelet kills those."""
    init = pod.get("spec", {}).get("initContainers", ())
    sidecars = {each["name"] for each in init if each.get("restartPolicy") == "Always"}
    for name, ended in containers_in(pod, "terminated").items():
        if ended.get("exitCode") and name not in sidecars:
            yield name, ended


def is_warming_up(pod: Json) -> bool:
    """Whether it has a node, and is pulling images or running init containers with no error."""
    waiting = containers_in(pod, "waiting").values()
    return (
        phase(pod) == "Pending"
        and bool(pod["spec"].get("nodeName"))
        and not is_terminating(pod)
        and all(each.get("reason", "") in STARTING_REASONS for each in waiting)
    )


def why_not_running(pod: Json) -> str | None:
    """In the words of the scheduler or the kubelet, if they have any."""
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        return f"pod {name_of(pod)}: {scheduler_message(pod) or scheduled.get('reason')}"
    for waiting in containers_in(pod, "waiting").values():
        if waiting.get("reason"):
            parts = f"pod {name_of(pod)}", waiting["reason"], waiting.get("message")
            return ": ".join(filter(None, parts))
    if is_warming_up(pod):
        return f"pod {name_of(pod)} is still initializing"
    return describe_failure(pod) if phase(pod) == "Failed" else None


def scheduler_message(pod: Json) -> str:
    """Without its remarks on a preemption that it has considered."""
    return str(condition(pod, "PodScheduled").get("message", "")).partition(" preemption: ")[0]


def is_binding_only(event: Event) -> bool:
    """Whether the only change is that a pod, which has not started yet, was bound to a node."""
    if event.old is None or event.new is None or event.old["spec"].get("nodeName"):
        return False
    old, new = event.old, event.new
    unversioned = {"resourceVersion": ""}
    return (
        bool(new["spec"].get("nodeName"))
        and phase(new) == "Pending"
        and not any(container_statuses(new))
        and old["metadata"] | unversioned == new["metadata"] | unversioned
    )


def describe_failure(pod: Json) -> str:
    status = pod.get("status", {})
    causes = [status[field] for field in ("reason", "message") if status.get(field)]
    for name, ended in failed_containers(pod):
        detail = "" if ended.get("reason") in (None, "Error") else f" ({ended['reason']})"
        causes.append(f"container {name} exited with code {ended['exitCode']}{detail}")
    return ": ".join([f"pod {name_of(pod)} failed", *causes])


def _only(source: Json, fields: tuple[str, ...]) -> Json:
    return {field: source[field] for field in fields if field in source}
