"""`Client` and `Job`, which block. Each method runs its namesake of `AsyncClient` or `AsyncJob`."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Self

from moorage._jobs.logs import LogLine, LogNotice
from moorage.client._client import AsyncClient
from moorage.client._job import AsyncJob
from moorage.client._loop import LoopThread
from moorage.client._status import JobPod, JobStatus

if TYPE_CHECKING:
    from moorage.client._sources import Source


class Client:
    """Runs jobs from a script or a notebook. The defaults are those of kubectl."""

    def __init__(
        self,
        namespace: str | None = None,
        *,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
    ) -> None:
        self._client = AsyncClient(namespace, kubeconfig=kubeconfig, context=context)
        self._loop = LoopThread(self._client)
        self.namespace: str = self._client.namespace

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the connection now, and not when the client is collected. The jobs go on."""
        self._loop.close()

    def submit(self, job: Source, *, priority: int | None = None) -> Job:
        """Queues one job: a model, a dict or the path of a file. A dict with no kind is a Task."""
        return Job(self._loop, self._loop.call(self._client.submit, job, priority=priority))

    def submit_all(
        self, jobs: Source | Iterable[Source], *, priority: int | None = None
    ) -> list[Job]:
        """Queues the jobs of a file or of a list: all of them, or none."""
        created = self._loop.call(self._client.submit_all, jobs, priority=priority)
        return [Job(self._loop, job) for job in created]

    def get(self, name: str) -> Job:
        """`name` is `NAME` or `KIND/NAME`. Raises `NotFound` if there is no such job."""
        return Job(self._loop, self._loop.call(self._client.get, name))

    def jobs(
        self,
        *,
        labels: str | Mapping[str, str] | None = None,
        state: str | Iterable[str] | None = None,
        all_namespaces: bool = False,
    ) -> list[Job]:
        """Lists jobs in the order of `moorage status`. Each comes with its `last_status`."""
        found = self._loop.call(
            self._client.jobs, labels=labels, state=state, all_namespaces=all_namespaces
        )
        return [Job(self._loop, job) for job in found]


class Job:
    """One job, from a `Client`. It never stands for a later job of the same name."""

    def __init__(self, loop: LoopThread, job: AsyncJob) -> None:
        self._loop, self._job = loop, job
        self.kind, self.namespace, self.name = job.kind, job.namespace, job.name
        self.notes = job.notes

    def __repr__(self) -> str:
        return repr(self._job)

    @property
    def last_status(self) -> JobStatus:
        """The status when the job was last read. It costs no request."""
        return self._job.last_status

    def status(self) -> JobStatus:
        return self._loop.call(self._job.status)

    def wait(self, timeout: float | None = None) -> JobStatus:
        """Returns once the job has finished. Ctrl-C and `TimeoutError` end only the waiting."""
        return self._loop.call(self._job.wait, timeout)

    def pods(self) -> list[JobPod]:
        return self._loop.call(self._job.pods)

    def logs(
        self,
        *,
        attempt: int | None = None,
        index: int | None = None,
        role: str | None = None,
        tail: int | None = None,
    ) -> str:
        """Returns the logs so far. A line that starts with `moorage: ` says what is missing."""
        return self._loop.call(self._job.logs, attempt=attempt, index=index, role=role, tail=tail)

    def stream_logs(
        self,
        *,
        follow: bool = False,
        attempt: int | None = None,
        index: int | None = None,
        role: str | None = None,
        tail: int | None = None,
    ) -> Generator[LogLine | LogNotice, None, None]:
        """Yields the logs line by line. With `follow`, it goes on until the job ends."""
        return self._loop.iterate(
            self._job.stream_logs(follow=follow, attempt=attempt, index=index, role=role, tail=tail)
        )

    def abort(self) -> bool:
        """Stops the job for good, and keeps its record. Returns False if it had finished."""
        return self._loop.call(self._job.abort)

    def suspend(self) -> bool:
        """Stops its pods and holds it. Returns False if it had finished or was suspended."""
        return self._loop.call(self._job.suspend)

    def resume(self) -> bool:
        """Puts it back in the queue. Returns False if it was not suspended."""
        return self._loop.call(self._job.resume)

    def delete(self, *, wait: bool = True) -> None:
        """Removes the job with its pods and its record. With `wait`, its name is then free."""
        self._loop.call(self._job.delete, wait=wait)

    def retry(self) -> Job:
        """Submits a finished job again, and returns the new job."""
        return Job(self._loop, self._loop.call(self._job.retry))
