"""Reads what the manager has saved of a job's deleted pods: its SavedLogs, and the data store."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field

from controller import Client
from controller.errors import Error, Forbidden, UnknownKind
from moorage._jobs.job import JobView
from reconcilers.api.saved_logs import LogId, SavedLog, SavedLogs

_ASK_FOR_ROLE = "you may not read saved logs. Ask your administrator for the role moorage-logs"


@dataclass
class SavedPod:
    """A deleted pod. It has what `choose` reads of a `PodView`."""

    name: str
    uid: str
    index: int | None
    attempt: int
    created: int
    role: str
    logs: list[LogId] = field(default_factory=list)

    @property
    def containers(self) -> list[str]:
        return [log.container for log in self.logs]

    @property
    def container(self) -> str:
        return max(self.logs, key=lambda log: log.is_main).container


class LogArchive:
    """Empty until it is loaded. It reads with the user's own rights and credentials."""

    def __init__(self, client: Client, job: JobView) -> None:
        self._client, self._job = client, job
        self._offsets: dict[LogId, list[int]] = {}
        self.entries: dict[LogId, SavedLog] = {}
        """In the order of their rank, so the first is the one most likely to tell of a cause."""
        self.deleted_pods: dict[str, int] = {}
        self.uri: str | None = None
        self.problem = ""
        """Why there may be more than it could read."""

    async def load_record(self) -> None:
        try:
            with suppress(UnknownKind):
                job = self._job
                if saved := await self._client.find(SavedLogs, job.uid, namespace=job.namespace):
                    self.entries = {LogId.parse(log.id): log for log in saved.logs}
                    self.deleted_pods, self.uri = saved.deleted_pods, saved.uri
        except Forbidden:
            self.problem = _ASK_FOR_ROLE

    async def load_store(self, index: int | None) -> None:
        """With an index, it lists only that member's logs."""
        if self.uri is None:
            return
        # These imports are slow, and most jobs have nothing in a store.
        from reconcilers.task.data.logs import StoredLogs

        try:
            self._store, self._folder = StoredLogs.at(self.uri)
            parts = await self._store.parts(self._folder + ("" if index is None else f"/{index}"))
        except Error as error:
            self.problem = f"the whole logs are in {self.uri}, which you cannot read: {error}"
            return
        for path, offsets in parts.items():
            with suppress(ValueError):  # Someone has put another file there.
                self._offsets[LogId.parse(path.removeprefix(f"{self._folder}/"))] = offsets

    @property
    def pods(self) -> list[SavedPod]:
        pods: dict[str, SavedPod] = {}
        for log in sorted({*self._offsets, *self.entries}, key=lambda log: log.restarts):
            if log.uid not in pods:
                identity = log.pod, log.uid, log.pod_index, log.attempt, log.created, log.role
                pods[log.uid] = SavedPod(*identity)
            pods[log.uid].logs.append(log)
        return list(pods.values())

    def is_whole(self, log: LogId) -> bool:
        """Whether all of it is in the store."""
        return log in self._offsets and not (log in self.entries and self.entries[log].error)

    def has_text(self, log: LogId) -> bool:
        return log in self._offsets or self.entries[log].tail is not None

    async def read(self, log: LogId) -> AsyncIterator[bytes]:
        """If the store has only a part, that is the beginning, and the end is worth more."""
        if not self.is_whole(log) and self.entries[log].tail is not None:
            yield self.entries[log].read_tail()
        else:
            async for part in self._store.read(f"{self._folder}/{log.path}", self._offsets[log]):
                yield part


async def end_of_saved_log(client: Client, job: JobView) -> bytes:
    """Of the pod that failed first in the latest attempt that has left a log."""
    await (archive := LogArchive(client, job)).load_record()
    kept = [log for log, entry in archive.entries.items() if entry.tail]
    return archive.entries[max(kept, key=lambda log: log.attempt)].read_tail() if kept else b""
