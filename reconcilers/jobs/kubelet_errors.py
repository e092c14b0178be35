"""What keeps the containers of a pod from starting, as far as the pod's status does not say."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from controller import Event, Json, Kind, Manager
from controller.manifests import allow
from reconcilers.pods import STARTING_REASONS, containers_in, phase
from reconcilers.times import seconds

_EVENT = Kind("v1", "Event", "events")
PERMISSION = allow(_EVENT, ["list", "watch"])
_SETUP_REASONS = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
# A field selector cannot ask for several reasons, so this leaves out the most frequent others.
_POD_WARNINGS = (
    "type=Warning,involvedObject.kind=Pod,"
    "reason!=FailedScheduling,reason!=BackOff,reason!=Unhealthy"
)
_LONGEST_QUOTE = 400  # characters


class SetupError(NamedTuple):
    """About a pod's volumes or its network. Its status would look the same during a long pull."""

    reason: str
    message: str
    lasted: float
    """For how many seconds it has been repeated."""


class KubeletErrors:
    """By the pod's UID."""

    def __init__(self) -> None:
        self.since: dict[str, float] = {}
        """When the status of a pod that has not started began to show an error."""
        self._setup: dict[str, dict[str, SetupError]] = {}  # and then by the Event's name

    def setup_error(self, pod: Json) -> SetupError | None:
        errors = self._setup.get(pod["metadata"].get("uid", ""), {}).values()
        return max(errors, key=lambda error: error.lasted, default=None)

    def follow_events(self, manager: Manager) -> None:
        manager.watch(_EVENT, fields=_POD_WARNINGS, transform=_trim).subscribe(self._on_event)

    def on_pod(self, clock: Callable[[], datetime], event: Event) -> None:
        pod = event.new
        if pod and phase(pod) == "Pending":
            reasons = (each.get("reason", "") for each in containers_in(pod, "waiting").values())
            if any(reason not in STARTING_REASONS for reason in reasons):
                self.since.setdefault(pod["metadata"]["uid"], clock().timestamp())
                return
        if self.since and event.old:
            self.since.pop(event.old["metadata"]["uid"], None)

    def _on_event(self, event: Event) -> None:
        if (report := event.new or event.old) and "error" in report:
            errors = self._setup.setdefault(report["pod"], {})
            errors[event.key.name] = SetupError(*report["error"])
            if event.new is None:
                del errors[event.key.name]
            if not errors:
                del self._setup[report["pod"]]


def _trim(event: Json) -> Json:
    if event.get("reason") not in _SETUP_REASONS:
        return {"metadata": {}}
    first, last = seconds(event.get("firstTimestamp")), seconds(event.get("lastTimestamp"))
    lasted = last - first if first and last else 0.0
    error = [event["reason"], event.get("message", "")[:_LONGEST_QUOTE], lasted]
    return {"metadata": {}, "pod": event["involvedObject"].get("uid", ""), "error": error}
