"""Writes a job's SavedLogs, and keeps it within its bounds. The manager never caches that kind."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

import tenacity

from controller import Client, Json, Key
from controller.errors import Conflict, ServerError, TransportError
from reconcilers.api.saved_logs import LogId, SavedLog, SavedLogs

MOST_LOGS = 128
MOST_BYTES = 2**20  # Of the tails as they are stored. etcd takes objects of up to 1.5 MiB.
_ATTEMPTS_COUNTED = 10
_TRIES, _RETRY_S = 4, 0.2


class Rank(NamedTuple):
    """A log displaces only those of a lower rank, so among equals the first ones stay."""

    has_tail: bool
    failed: bool
    attempt: int


def rank_of(log: SavedLog) -> Rank:
    return Rank(log.tail is not None, log.failed, LogId.parse(log.id).attempt)


def merge(
    stored: Iterable[SavedLog], new: Iterable[SavedLog]
) -> tuple[list[SavedLog], Rank | None]:
    """Returns the logs that fit, and the rank of the best one that does not."""
    by_id = {log.id: log for log in stored}
    for log in new:
        # After a restart a pod is read again, and may be gone by then.
        if log.tail is not None or log.id not in by_id:
            by_id[log.id] = log
    logs, size = sorted(by_id.values(), key=rank_of, reverse=True), 0
    for count, log in enumerate(logs):
        size += len(log.tail or "")
        if count == MOST_LOGS or size > MOST_BYTES:
            return logs[:count], rank_of(log)
    return logs, None


class Record:
    """Changes that arrive during one write share the next."""

    def __init__(self, client: Client, key: Key, owner: Json) -> None:
        self._client, self._key, self._owner = client, key, owner
        self._lock = asyncio.Lock()
        self._unwritten: list[SavedLog] = []
        self._deleted_pods: dict[str, int] = {}
        self._written: tuple[str | None, dict[str, int]] = None, {}
        self._ids: set[str] = set()
        self._cutoff: Rank | None = None
        self.uri: str | None = None

    def has_room(self, rank: Rank) -> bool:
        """Once it is full, a further failed member of an array costs no request."""
        return self._cutoff is None or rank > self._cutoff

    def add(self, log: SavedLog) -> None:
        if log.id in self._ids or self.has_room(rank_of(log)):
            self._unwritten.append(log)

    def count_deleted(self, attempt: int, pods: int) -> None:
        self._deleted_pods = _highest(self._deleted_pods, {str(attempt): pods})

    async def flush(self) -> None:
        """Raises `Error`, and then the logs that were added are lost."""
        async with self._lock:
            logs, self._unwritten = self._unwritten, []
            summary = self.uri, self._deleted_pods
            if logs or (self.uri and summary != self._written):
                await tenacity.AsyncRetrying(
                    retry=tenacity.retry_if_exception_type((Conflict, ServerError, TransportError)),
                    stop=tenacity.stop_after_attempt(_TRIES),
                    wait=tenacity.wait_exponential(_RETRY_S),
                    reraise=True,
                )(self._write, logs)
                self._written = summary

    async def _write(self, logs: list[SavedLog]) -> None:
        namespace, name = self._key
        metadata = {"namespace": namespace, "name": name, "ownerReferences": [self._owner]}
        stored = await self._client.find(SavedLogs, self._key, live=True)
        saved = stored or SavedLogs.model_validate({"metadata": metadata})
        before = saved.to_json()
        saved.logs, cutoff = merge(saved.logs, logs)
        saved.deleted_pods = _highest(saved.deleted_pods, self._deleted_pods)
        saved.uri = self.uri or saved.uri
        if (after := saved.to_json()) != before:
            await (self._client.update(after) if stored else self._client.create(after))
        self._ids = {log.id for log in saved.logs}
        self._cutoff = max(filter(None, (cutoff, self._cutoff)), default=None)


def _highest(one: dict[str, int], other: dict[str, int]) -> dict[str, int]:
    attempts = sorted(one | other, key=int)[-_ATTEMPTS_COUNTED:]
    return {each: max(one.get(each, 0), other.get(each, 0)) for each in attempts}
