"""The cache of all pods: which fields it keeps, and functions that read a pod's status."""

from collections.abc import Iterator

from controller import Cluster, Event, Informer, Json, Kind, Manager
from mappers.labels import APPWRAPPER, RUN, labels_of
from reconcilers.resources import clamp_quantities

POD = Kind("v1", "Pod", "pods")
STARTING_REASONS = ("", "ContainerCreating", "PodInitializing")  # of a container that waits

_METADATA = ("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds")
_METADATA_OF_OURS = (*_METADATA, "labels", "ownerReferences", "finalizers")
_SPEC = (
    "nodeName",
    "hostname",
    "overhead",
    "resources",
    "restartPolicy",
    "activeDeadlineSeconds",
    "priorityClassName",
)
_CONTAINER = ("name", "resources", "restartPolicy")
_STATUS_OF_OURS = ("phase", "reason", "message", "conditions")
_CONTAINER_STATUS = ("name", "containerID", "state", "lastState", "restartCount")


def watch_pods(source: Manager | Cluster) -> Informer:
    """Watches every namespace, whatever the manager's scope, since any pod uses node capacity."""
    return source.watch(POD, namespaces=(), transform=trim)


def trim(pod: Json) -> Json:
    """Keeps what says which resources a pod uses. Our own pods also keep labels and status."""
    labels, spec, status = labels_of(pod), pod.get("spec", {}), pod.get("status", {})
    ours = RUN in labels or APPWRAPPER in labels
    kept = {
        "metadata": _only(pod["metadata"], _METADATA_OF_OURS if ours else _METADATA),
        "spec": _only(spec, _SPEC),
        "status": _only(status, _STATUS_OF_OURS if ours else ("phase",)),
    }
    if affinity := _only(spec.get("affinity", {}), ("podAffinity", "podAntiAffinity")):
        kept["spec"]["affinity"] = affinity  # the scope of a ResourceQuota may select by it
    for group in ("initContainers", "containers"):
        if group in spec:
            kept["spec"][group] = [_only(container, _CONTAINER) for container in spec[group]]
    for holder in (spec, *spec.get("initContainers", ()), *spec.get("containers", ())):
        if resources := holder.get("resources"):
            clamp_quantities(resources.get("requests"), resources.get("limits"))
    for group in ("initContainerStatuses", "containerStatuses") if ours else ():
        if group in status:
            kept["status"][group] = [_only(each, _CONTAINER_STATUS) for each in status[group]]
    return kept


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
    """Returns the DisruptionTarget condition if it is true, and otherwise an empty one."""
    found = condition(pod, "DisruptionTarget")
    return found if found.get("status") == "True" else {}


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
