"""What the commands need to know of a job, whatever its kind.

A view reads raw JSON, because importing and filling the models would take longer than listing
5,000 jobs.
"""

from abc import ABC, abstractmethod
from copy import copy
from functools import cached_property
from typing import ClassVar, Self

from controller import Client, Json, Kind
from controller._yaml import KeyPath
from mappers import labels
from moorage._jobs.lines import Row
from reconcilers.api.summary import NEW, JobSummary, summarize
from reconcilers.queued.summary import QueuedState
from reconcilers.times import seconds

_DELETED = "Deleted"


class JobView(ABC):
    """One stored job. Each kind of job has a subclass in `kinds`."""

    kind: ClassVar[Kind]
    short_name: ClassVar[str] = ""
    """A user may write this in place of the kind, as in `aw/train`."""
    selector: ClassVar[str] = ""
    """The label selector for the objects of this kind that can be jobs."""
    history_title: ClassVar[str]
    abort_outcome: ClassVar[str] = "aborted"
    """The word for what `abort` does to a job of this kind."""

    def __init__(self, obj: Json) -> None:
        self.obj = obj
        self.metadata: Json = obj["metadata"]
        self.spec: Json = obj.get("spec") or {}
        self.status: Json = obj.get("status") or {}
        self.name: str = self.metadata["name"]
        self.namespace: str = self.metadata["namespace"]
        self.uid: str = self.metadata.get("uid", "")
        self.priority: int = self.spec.get("priority") or 0
        self.summary = self._summarize(obj)

    def __str__(self) -> str:
        return f"{self.kind.name} {self.name}"

    @property
    def reference(self) -> str:
        """The name that kubectl prints. Both kubectl and our commands take it as an argument."""
        return reference_of(self.obj)

    @property
    def attempt(self) -> int:
        return self.status.get("attempt") or 0

    @cached_property
    def gpus(self) -> str:
        try:
            count = self.count_gpus()
        except (ValueError, TypeError, AttributeError, LookupError):
            return "?"  # The CRDs accept any pod template, and the manager reports a bad one.
        return f"{count}/member" if count and "array" in self.spec else str(count)

    def as_deleted(self) -> Self:
        """Returns the view to show once the job is gone and its last status no longer holds."""
        deleted = copy(self)
        deleted.status = {}
        deleted.summary = self._summarize(self.obj | {"status": {}})._replace(
            state=_DELETED, message="", is_queued=False
        )
        return deleted

    def owns(self, pod: Json) -> bool:
        """An earlier job of this name may have left pods. MCAD's pods have no run label."""
        run = labels.labels_of(pod).get(labels.RUN)
        uid = self.status.get("originUid") or self.uid  # On a spoke, pods carry the hub's UID.
        return run is None or labels.same_owner(run, labels.run_id(uid, 0))

    # Every kind implements these.

    @classmethod
    @abstractmethod
    def child_paths(cls, obj: Json) -> list[KeyPath]:
        """Returns, for each object that the job creates, the field that describes that object."""

    @property
    @abstractmethod
    def pod_selectors(self) -> list[str]:
        """The label selectors for the job's pods. No pod matches more than one."""

    @abstractmethod
    def count_gpus(self) -> int:
        """Returns how many GPUs the job asks for at once, or each member does if it is an array."""

    @abstractmethod
    def attempt_of(self, pod: Json) -> int:
        """Returns the number of the attempt that created the pod."""

    @property
    @abstractmethod
    def last_error(self) -> str: ...

    @abstractmethod
    def history(self, now: float) -> list[Row]:
        """Returns the table that is shown under `history_title`."""

    @property
    @abstractmethod
    def numbered_attempts(self) -> list[int]:
        """The attempts whose logs can be asked for by number."""

    @property
    @abstractmethod
    def is_running(self) -> bool:
        """Whether it is admitted, and has pods or is about to."""

    @property
    @abstractmethod
    def started_at(self) -> float:
        """When its current attempt was admitted. It means nothing while the job waits."""

    @abstractmethod
    async def abort(self, client: Client) -> None:
        """Stops the job, and keeps its record."""

    @abstractmethod
    def retry_spec(self) -> Json:
        """Returns the spec of a new job that retries this one. Raises `ValueError` if none can."""

    # A kind overrides these only if it has the feature.

    @property
    def queue_status(self) -> Json:
        """Where the job has the fields of `QueueStatus`, such as its deadline."""
        return self.status

    @property
    def is_suspended(self) -> bool:
        """Whether its owner has asked for that. Its pods may still be stopping."""
        return labels.annotations_of(self.obj).get(labels.SUSPENDED) == "true"

    @property
    def can_resume(self) -> bool:
        has_ended = self.summary.finished and self.summary.state != QueuedState.SUSPENDED
        return self.is_suspended and not has_ended

    async def set_suspended(self, client: Client, suspended: bool) -> None:
        annotations = {labels.SUSPENDED: "true" if suspended else None}
        await self._patch(client, {"metadata": {"annotations": annotations}})

    async def _patch(self, client: Client, patch: Json) -> Json:
        # A UID cannot be changed, so this patch never reaches a later job of the same name.
        metadata = patch.get("metadata", {}) | {"uid": self.uid}
        return await client.patch(self.obj, patch | {"metadata": metadata})

    @staticmethod
    def _summarize(obj: Json) -> JobSummary:
        return summarize(obj)

    @classmethod
    def is_job(cls, obj: Json) -> bool:
        """Whether an object of this kind is a job of its own in the queue."""
        return True

    @property
    def is_unseen(self) -> bool:
        """Whether no manager has written to it yet."""
        return self.summary.state == NEW

    @property
    def deadline(self) -> float:
        """When its time limit ends. It is 0 if it has none."""
        return seconds(self.queue_status.get("deadline"))

    @property
    def may_wait(self) -> bool:
        """Whether it may have a place in the queue. Some members of a running array may wait."""
        return self.summary.is_queued or bool(self.array and not self.summary.finished)

    @property
    def array(self) -> Json | None:
        """The counts and the indexes of an array."""
        return None

    @property
    def spoke(self) -> str:
        """On a hub, this is the cluster that has the job's pods or had them last."""
        return ""

    @property
    def is_active(self) -> bool:
        """Whether the job is queued, or may have running pods."""
        return not self.summary.finished

    @property
    def has_started(self) -> bool:
        """Whether a pod of it may ever have run."""
        return bool(self.attempt) or not self.summary.is_queued

    @property
    def attempts(self) -> list[Json]:
        """The records of the last few attempts. That of the current one has no `endTime`."""
        return []

    @property
    def saved_logs(self) -> dict[int, str]:
        """The end of the log of each failed attempt, by the attempt's number."""
        return {}

    @property
    def error_log(self) -> str:
        """The saved end of the log of the attempt that `last_error` is about."""
        return ""

    @property
    def pods_that_ran(self) -> int:
        """How many pods its latest attempt has run for certain. An array has its own counts."""
        return 0

    def details(self) -> dict[str, str]:
        """Returns further rows for the top of `moorage status NAME`."""
        return {}

    def check_index(self, index: int) -> None:  # noqa: B027
        """Raises `Error` if the job can have no pod with this index."""

    def check_attempt(self) -> None:  # noqa: B027
        """Raises `Error` if the job's pods cannot be selected by their attempt."""

    def check_stop(self) -> None:  # noqa: B027
        """Raises `Error` if the job is unfinished, and can be neither aborted nor suspended."""

    def retry_metadata(self) -> Json:
        """Returns the metadata from which that of a retry is made."""
        return self.metadata


def reference_of(obj: Json) -> str:
    """Such as `job.batch/train` or `configmap/settings`."""
    kind = Kind(obj["apiVersion"], obj["kind"])
    return f"{kind.name.lower()}.{kind.group}".removesuffix(".") + f"/{obj['metadata']['name']}"
