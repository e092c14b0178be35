"""`AsyncJob`: the verbs on one job."""

from collections.abc import AsyncGenerator, Callable, Sequence

import anyio

from moorage._jobs.cluster import ClusterAccess, not_found
from moorage._jobs.job import JobView
from moorage._jobs.logs import LogLine, LogNotice, read_logs
from moorage._jobs.pods import LogSelection, pods_of
from moorage._jobs.reports import Reports
from moorage._jobs.waiting import wait_for
from moorage.client._status import JobPod, JobStatus, pod_of, status_of


class AsyncJob:
    """One job, from an `AsyncClient`. It never stands for a later job of the same name.

    Once the job is deleted, every method but `delete` raises `NotFound`.
    """

    def __init__(
        self,
        cluster: Callable[[], ClusterAccess],
        view: JobView,
        reports: Reports | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self._cluster, self._view, self._reports = cluster, view, reports or Reports()
        self.kind: str = view.kind.name
        self.namespace: str = view.namespace
        self.name: str = view.name
        self.notes: tuple[str, ...] = tuple(notes)
        """What the command would have remarked when it created the job."""

    def __repr__(self) -> str:
        return f"<{self.kind} {self.namespace}/{self.name}>"

    @property
    def last_status(self) -> JobStatus:
        """The status when the job was last read. It costs no request."""
        return status_of(self._view, self._reports)

    async def status(self) -> JobStatus:
        self._reports = await self._cluster().reports_on(await self._reread())
        return self.last_status

    async def wait(self, timeout: float | None = None) -> JobStatus:
        """Returns once the job has finished, whether or not it has succeeded.

        After `timeout` seconds it raises `TimeoutError`, and the job goes on.
        """

        def keep(jobs: Sequence[JobView]) -> None:
            self._view = jobs[0]

        if not (await self._reread()).summary.finished:
            with anyio.move_on_after(timeout) as limit:
                await wait_for(self._cluster(), [self._view], on_update=keep)
            if limit.cancelled_caught and not self._view.summary.finished:
                state = self._view.summary.state
                raise TimeoutError(f"the {self._view} is still {state} after {timeout:g} s")
        if not self._view.summary.finished:
            raise not_found(f"the {self._view} was deleted before it ended")
        return self.last_status

    async def pods(self) -> list[JobPod]:
        job = await self._reread()
        return [pod_of(pod) for pod in pods_of(job, await self._cluster().pods(job))]

    async def logs(
        self,
        *,
        attempt: int | None = None,
        index: int | None = None,
        role: str | None = None,
        tail: int | None = None,
    ) -> str:
        """Returns the logs so far. A line that starts with `moorage: ` says what is missing."""
        entries = self.stream_logs(attempt=attempt, index=index, role=role, tail=tail)
        lines = [f"moorage: {e}" if isinstance(e, LogNotice) else e async for e in entries]
        return "".join(f"{line}\n" for line in lines)

    async def stream_logs(
        self,
        *,
        follow: bool = False,
        attempt: int | None = None,
        index: int | None = None,
        role: str | None = None,
        tail: int | None = None,
    ) -> AsyncGenerator[LogLine | LogNotice, None]:
        """Yields the logs line by line. With `follow`, it goes on until the job ends."""
        for name, number in ("attempt", attempt), ("index", index), ("tail", tail):
            if number is not None and number < 0:
                raise ValueError(f"{name} is 0 or more, not {number}")
        job, selection = await self._reread(), LogSelection(attempt, index, role)
        # The loop closes the inner generator. If this one did too, the two would collide at exit.
        async for entry in read_logs(self._cluster(), job, selection, follow=follow, tail=tail):
            yield entry

    async def abort(self) -> bool:
        """Stops the job for good, and keeps its record. Returns False if it had finished."""
        if (job := await self._reread()).summary.finished:
            return False
        job.check_stop()
        await job.abort(self._cluster().client)
        return True

    async def suspend(self) -> bool:
        """Stops its pods and holds it. Returns False if it had finished or was suspended."""
        if (job := await self._reread()).summary.finished or job.is_suspended:
            return False
        job.check_stop()
        await job.set_suspended(self._cluster().client, True)
        return True

    async def resume(self) -> bool:
        """Puts it back in the queue. Returns False if it was not suspended."""
        if not (job := await self._reread()).can_resume:
            return False
        await job.set_suspended(self._cluster().client, False)
        return True

    async def delete(self, *, wait: bool = True) -> None:
        """Removes the job with its pods and its record. With `wait`, its name is then free."""
        is_gone = await self._cluster().client.delete(self._view.obj, missing_ok=True)
        if wait and not is_gone:
            await wait_for(self._cluster(), [self._view], until=lambda _: False)

    async def retry(self) -> "AsyncJob":
        """Submits a finished job again, and returns the new job."""
        from moorage._jobs.retry import create_retry  # This would slow every other verb's start.

        job, notes = await create_retry(self._cluster(), await self._reread())
        return AsyncJob(self._cluster, job, notes=notes)

    async def _reread(self) -> JobView:
        if (view := await self._cluster().reread(self._view)) is None:
            raise not_found(f"the {self._view} was deleted")
        self._view = view
        return view


def last_view(job: AsyncJob) -> JobView:
    """For the commands, which show more of a job than its `JobStatus` has."""
    return job._view  # noqa: SLF001
