"""An AppWrapper or a Task, in the terms that they share.

It reads raw JSON: importing and filling the models would take longer than listing 5,000 jobs.
"""

from datetime import datetime

from controller import Json, Kind
from mappers import labels

TASK = Kind("moorage.dev/v1alpha1", "Task")
APPWRAPPER = Kind("workload.codeflare.dev/v1beta1", "AppWrapper")
KINDS = TASK, APPWRAPPER

_SUCCEEDED, _UNSUCCESSFUL = ("Succeeded", "Completed"), ("Failed", "Aborted")
_NEW = "New"


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


class Job:
    def __init__(self, obj: Json) -> None:
        self.obj = obj
        self.metadata: Json = obj["metadata"]
        self.spec: Json = obj.get("spec") or {}
        self.status: Json = obj.get("status") or {}
        self.is_task: bool = obj["kind"] == TASK.name
        self.kind = TASK if self.is_task else APPWRAPPER
        self.name: str = self.metadata["name"]
        self.namespace: str = self.metadata["namespace"]
        self.uid: str = self.metadata.get("uid", "")
        self.priority: int = self.spec.get("priority") or 0
        self.state: str = self.status.get("phase" if self.is_task else "state") or _NEW
        self.array: Json | None = self.status.get("array")

    def __str__(self) -> str:
        return f"{self.kind.name} {self.name}"

    @property
    def reference(self) -> str:
        """As kubectl prints it. Both kubectl and our commands take it as an argument."""
        return f"{self.kind.name.lower()}.{self.kind.group}/{self.name}"

    @property
    def created(self) -> float:
        return seconds(self.metadata["creationTimestamp"])

    @property
    def attempt(self) -> int:
        return self.status.get("attempt") or 0

    @property
    def spoke(self) -> str:
        """On a hub: the cluster that has its pods, or had them last."""
        is_copy = self.status.get("originUid", self.uid) != self.uid
        return "" if is_copy or self.waiting else self.status.get("cluster") or ""

    @property
    def succeeded(self) -> bool:
        return self.state in _SUCCEEDED

    @property
    def finished(self) -> bool:
        return self.succeeded or self.state in _UNSUCCESSFUL

    @property
    def is_new(self) -> bool:
        return self.state == _NEW

    @property
    def waiting(self) -> bool:
        """Whether it has a place in the queue."""
        if "deletionTimestamp" in self.metadata:
            return False
        admitted = self.status.get("step") in ("creating", "created") and not self.array
        return self.state in (_NEW, "Pending", "Queued") and not admitted

    @property
    def rank(self) -> tuple[int, str, str]:
        """The queue's order."""
        return -self.priority, self.metadata["creationTimestamp"], self.uid

    @property
    def why(self) -> str:
        """Why it is in its state, if that needs saying."""
        if "deletionTimestamp" in self.metadata:
            if down := self.conditions.get("ClusterDown"):
                return f"being deleted, but {down}"
            return self.conditions.get("DeletionBlocked", "being deleted")
        if self.is_task:
            return str(self.status.get("message") or "")
        if conditions := self.conditions:
            return conditions.get("Failed") or next(iter(conditions.values()))
        return str((self.status.get("transitions") or [{}])[-1].get("reason") or "")

    @property
    def conditions(self) -> dict[str, str]:
        """The message of each that is true."""
        return {
            each["type"]: each.get("message", "")
            for each in self.status.get("conditions") or ()
            if each["status"] == "True"
        }

    @property
    def pod_labels(self) -> dict[str, str]:
        return {labels.TASK_UID: self.uid} if self.is_task else {labels.APPWRAPPER: self.name}

    def deleted(self) -> "Job":
        """How it is shown once it is gone, when its status no longer holds."""
        metadata = {k: v for k, v in self.metadata.items() if k != "deletionTimestamp"}
        status = {"phase" if self.is_task else "state": "Deleted"}
        return Job(self.obj | {"metadata": metadata, "status": status})

    def owns(self, pod: Json) -> bool:
        """An earlier job of this name may have left pods. Those that MCAD made have no run."""
        run = labels.labels_of(pod).get(labels.RUN)
        uid = self.status.get("originUid") or self.uid  # a copy's pods go by the hub's
        return run is None or labels.same_owner(run, labels.run_id(uid, 0))
