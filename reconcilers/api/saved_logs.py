"""What is kept of the logs of a job's deleted pods."""

import base64
import gzip
from typing import NamedTuple, Self

from pydantic import Field

from controller import Model, Resource
from reconcilers.api.job import Int32

TAIL_BYTES = 64 * 2**10


class LogId(NamedTuple):
    """Names the log of one run of one container, in a data store and in a SavedLogs alike."""

    pod_index: int | None
    pod: str
    attempt: int
    created: int
    """In seconds since 1970. A pod that replaces a preempted one may have its name and attempt."""
    uid: str
    container: str
    restarts: int
    is_main: bool
    """Whether this is the container that `moorage logs` shows by default."""
    role: str

    @property
    def path(self) -> str:
        """The role comes last, because it alone may have an underscore."""
        index = "pods" if self.pod_index is None else self.pod_index
        which = "main" if self.is_main else "other"
        parts = self.attempt, self.created, self.uid, self.container, self.restarts, which
        return f"{index}/{self.pod}/{'_'.join(map(str, parts))}_{self.role}"

    @classmethod
    def parse(cls, path: str) -> Self:
        """The reverse of `path`. Raises `ValueError`."""
        folder, pod, name = path.split("/")
        attempt, created, uid, container, restarts, which, role = name.split("_", 6)
        index, is_main = None if folder == "pods" else int(folder), which == "main"
        return cls(
            index, pod, int(attempt), int(created), uid, container, int(restarts), is_main, role
        )


class SavedLog(Model):
    """The end of one container's log, or the reason why it was not saved."""

    id: str
    """The member, pod, attempt and container. It is also the log's path in the data store."""
    failed: bool = False
    """Whether the container had failed by itself, rather than being stopped."""
    tail: str | None = None
    """At most the last 64 KiB, gzipped and in base64."""
    truncated: bool = False
    """Whether the log was longer than `tail`."""
    error: str | None = None
    """Why the log could not be read, or could not be written to the data store."""

    def read_tail(self) -> bytes:
        return gzip.decompress(base64.b64decode(self.tail or ""))

    def write_tail(self, text: bytes) -> None:
        self.tail = base64.b64encode(gzip.compress(text, mtime=0)).decode()


class SavedLogs(Resource, api_version="moorage.dev/v1alpha1", plural="savedlogs"):
    """The logs of one job's deleted pods. It is named by the job's UID, and goes with the job."""

    uri: str | None = None
    """The folder of the data store that has the whole logs."""
    logs: list[SavedLog] = Field(default_factory=list)
    deleted_pods: dict[str, Int32] = Field(default_factory=dict)
    """For each of the last 10 attempts, how many pods that had run were deleted. Not of arrays."""
