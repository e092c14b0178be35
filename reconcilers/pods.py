"""The cache of all pods: what we keep of each, and the questions that everyone asks of one."""

from collections.abc import Iterator

from controller import Cluster, Event, Informer, Json, Kind, Manager
from mappers.labels import APPWRAPPER, RUN, labels_of
from reconcilers.resources import tame

POD = Kind("v1", "Pod", "pods")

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
    """In every namespace, whatever the manager's: anyone's pod takes room from ours."""
    return source.watch(POD, namespaces=(), transform=trim)


def trim(pod: Json) -> Json:
    """Of a stranger's pod keep only the room that it takes, and of ours also how it is doing."""
    labels, spec, status = labels_of(pod), pod.get("spec", {}), pod.get("status", {})
    ours = RUN in labels or APPWRAPPER in labels
    kept = {
        "metadata": _only(pod["metadata"], _METADATA_OF_OURS if ours else _METADATA),
        "spec": _only(spec, _SPEC),
        "status": _only(status, _STATUS_OF_OURS if ours else ("phase",)),
    }
    if affinity := _only(spec.get("affinity", {}), ("podAffinity", "podAntiAffinity")):
        kept["spec"]["affinity"] = affinity  # a quota's scope may ask about it
    for group in ("initContainers", "containers"):
        if group in spec:
            kept["spec"][group] = [_only(container, _CONTAINER) for container in spec[group]]
    for holder in (spec, *spec.get("initContainers", ()), *spec.get("containers", ())):
        if resources := holder.get("resources"):
            tame(resources.get("requests"), resources.get("limits"))
    for group in ("initContainerStatuses", "containerStatuses") if ours else ():
        if group in status:
            kept["status"][group] = [_only(each, _CONTAINER_STATUS) for each in status[group]]
    return kept


def phase(pod: Json) -> str:
    return str(pod.get("status", {}).get("phase", "Pending"))


def has_ended(pod: Json) -> bool:
    return phase(pod) in ("Succeeded", "Failed")


def is_terminating(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def container_statuses(pod: Json) -> Iterator[Json]:
    for group in ("initContainerStatuses", "containerStatuses"):
        yield from pod.get("status", {}).get(group, ())


def failed_containers(pod: Json) -> Iterator[tuple[str, Json]]:
    """The name and final state of each that exited with an error. A sidecar is just stopped."""
    init = pod.get("spec", {}).get("initContainers", ())
    sidecars = {each["name"] for each in init if each.get("restartPolicy") == "Always"}
    for status in container_statuses(pod):
        ended = status.get("state", {}).get("terminated")
        if ended and ended.get("exitCode") and status["name"] not in sidecars:
            yield status["name"], ended


def is_warming_up(pod: Json) -> bool:
    """It has a node, and is pulling images or running init containers, with no error so far."""
    waiting = (status.get("state", {}).get("waiting", {}) for status in container_statuses(pod))
    return (
        phase(pod) == "Pending"
        and bool(pod["spec"].get("nodeName"))
        and not is_terminating(pod)
        and all(
            each.get("reason") in (None, "ContainerCreating", "PodInitializing") for each in waiting
        )
    )


def is_only_bound(event: Event) -> bool:
    """Whether all that has happened is that a pod, which has not begun, was given its node."""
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
    return ": ".join([f"pod {pod['metadata']['name']} failed", *causes])


def _only(source: Json, fields: tuple[str, ...]) -> Json:
    return {field: source[field] for field in fields if field in source}
