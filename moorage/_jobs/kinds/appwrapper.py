"""How the commands show, abort and retry an AppWrapper."""

from controller import Client, Json
from controller._yaml import KeyPath
from mappers import labels
from moorage._jobs import gpus
from moorage._jobs.job import JobView
from moorage._jobs.lines import (
    Row,
    short_duration,
    styled_state,
)
from reconcilers.api import codes
from reconcilers.api.codes import WrapperState, WrapperStep
from reconcilers.api.summary import APPWRAPPER, condition_messages
from reconcilers.times import seconds
from reconcilers.workloads.pod_identity import label_number

ITEMS = "spec", "resources", "GenericItems"
_BY_ITS_OWNER = codes.MOVE_SUSPENDED, codes.MOVE_RESUMED
_REQUEUED = WrapperState.RUNNING, WrapperStep.DELETING


class AppWrapperView(JobView):
    kind = APPWRAPPER
    short_name = "aw"
    history_title = "History"

    @classmethod
    def child_paths(cls, obj: Json) -> list[KeyPath]:
        items = obj.get("spec", {}).get("resources", {}).get("GenericItems", ())
        return [(*ITEMS, index, "generictemplate") for index in range(len(items))]

    @property
    def pod_selectors(self) -> list[str]:
        return [f"{labels.APPWRAPPER}={self.name}"]

    def count_gpus(self) -> int:
        """As in the queue, this is the larger of its templates' GPUs and those that it declares."""
        total = declared = 0
        for item in self.spec.get("resources", {}).get("GenericItems") or ():
            total += gpus.of_workload(item["generictemplate"])
            for pods in item.get("custompodresources") or ():
                declared += pods["replicas"] * gpus.of_resources(pods)
        return max(total, declared)

    def attempt_of(self, pod: Json) -> int:
        return label_number(labels.labels_of(pod).get(labels.RUN, "").rpartition("-")[2]) or 0

    @property
    def last_error(self) -> str:
        if self.summary.succeeded:
            return ""
        reasons = (each.get("reason") for each in reversed(self.status.get("transitions") or ()))
        errors = (each for each in reasons if each and each not in _BY_ITS_OWNER)
        return condition_messages(self.obj).get(codes.FAILED) or next(errors, "")

    @property
    def has_started(self) -> bool:
        return bool(self.attempt or self.status.get("dispatchTimestamp"))

    @property
    def is_running(self) -> bool:
        return self.summary.state == WrapperState.RUNNING

    @property
    def numbered_attempts(self) -> list[int]:
        return list(range(1, self.attempt + 1))

    @property
    def started_at(self) -> float:
        return seconds(self.status.get("dispatchTimestamp"))

    def history(self, now: float) -> list[Row]:
        """Leaves out the steps by which the dispatcher and the runner hand the job over."""
        rows: list[Row] = []
        previous = None
        for each in self.status.get("transitions") or ():
            if each["state"] != previous or each.get("reason"):
                requeued = (each["state"], each.get("step")) == _REQUEUED
                label = ("Requeued", "yellow") if requeued else styled_state(each["state"])
                reason = each.get("reason", "").partition("\n")[0]
                rows.append([f"{short_duration(now - seconds(each['time']))} ago", label, reason])
            previous = each["state"]
        return rows

    async def abort(self, client: Client) -> None:
        await self._patch(client, {"metadata": {"annotations": {labels.ABORT: "true"}}})

    def retry_spec(self) -> Json:
        if self.summary.succeeded:
            objects_remain = codes.RESOURCES_DELETED not in condition_messages(self.obj)
        else:
            objects_remain = bool(self.status.get("step"))
        if objects_remain:
            raise ValueError(
                "the objects that it wraps still exist, and new ones would need their names. "
                "Delete it, and submit its file again"
            )
        return self.spec

    @property
    def spoke(self) -> str:
        is_copy = self.status.get("originUid", self.uid) != self.uid
        return "" if is_copy or self.summary.is_queued else self.status.get("cluster") or ""

    @property
    def is_active(self) -> bool:
        """A failed AppWrapper that stays at the step `created` has asked to keep its pods."""
        has_pods = self.status.get("step") in (WrapperStep.CREATING, WrapperStep.CREATED)
        return has_pods or super().is_active

    def details(self) -> dict[str, str]:
        counts = {"Restarts": self.status.get("restarts"), "Attempt": self.attempt}
        return {name: str(count) for name, count in counts.items() if count}
