"""`AsyncClient`: one connection, on which jobs are submitted, found and listed."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING, Self

import anyio

from controller.errors import Error
from moorage._jobs.cluster import ClusterAccess, connect, jobs_among
from moorage._jobs.filters import JobFilter
from moorage._jobs.job import JobView
from moorage._jobs.kinds import VIEWS
from moorage._jobs.reports import Reports
from moorage._jobs.table import in_order
from moorage.client._job import AsyncJob

if TYPE_CHECKING:
    from moorage._render.documents import Document
    from moorage.client._sources import Source


class AsyncClient:
    """Use it as `async with AsyncClient() as client`. The defaults are those of kubectl."""

    def __init__(
        self,
        namespace: str | None = None,
        *,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
    ) -> None:
        self._options = kubeconfig, context, namespace
        self._exit = AsyncExitStack()
        self._connected: ClusterAccess | None = None

    async def __aenter__(self) -> Self:
        self._connected = await self._exit.enter_async_context(connect(*self._options))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._connected = None
        await self._exit.aclose()

    @property
    def namespace(self) -> str:
        return self._cluster().namespace

    async def submit(self, job: Source, *, priority: int | None = None) -> AsyncJob:
        """Queues one job: a model, a dict or the path of a file. A dict with no kind is a Task."""
        documents = await _read(job)
        count = sum(str(each.obj.get("kind")) in VIEWS for each in documents)
        if count > 1 or not documents:
            raise Error(f"submit takes one job, and was given {count}. Use submit_all")
        return (await self._submit(documents, priority))[0]

    async def submit_all(
        self, jobs: Source | Iterable[Source], *, priority: int | None = None
    ) -> list[AsyncJob]:
        """Queues the jobs of a file or of a list: all of them, or none."""
        documents = await _read(jobs)
        return await self._submit(documents, priority) if documents else []

    async def get(self, name: str) -> AsyncJob:
        """`name` is `NAME` or `KIND/NAME`. Raises `NotFound` if there is no such job."""
        job = await self._cluster().find(name)
        return AsyncJob(self._cluster, job, await self._cluster().reports_on(job))

    async def jobs(
        self,
        *,
        labels: str | Mapping[str, str] | None = None,
        state: str | Iterable[str] | None = None,
        all_namespaces: bool = False,
    ) -> list[AsyncJob]:
        """Lists jobs in the order of `moorage status`. Each comes with its `last_status`."""
        cluster, wanted = self._cluster(), JobFilter.of(labels, state)
        namespace = "" if all_namespaces else cluster.namespace
        listing = await cluster.jobs(namespace, labels=wanted.labels)
        reports = Reports(await cluster.reports_if_any(namespace))
        jobs = in_order(wanted.apply(jobs_among(listing.objects)), reports)
        return [AsyncJob(self._cluster, job, reports) for job in jobs]

    async def _submit(self, documents: Sequence[Document], priority: int | None) -> list[AsyncJob]:
        from moorage._jobs.submit import submit

        submitted = await submit(self._cluster(), documents, priority=priority)
        return [AsyncJob(self._cluster, job, notes=submitted.notes) for job in submitted.jobs]

    def _cluster(self) -> ClusterAccess:
        if self._connected is None:
            raise Error("the client is not open. Use it and its jobs inside `async with client`")
        return self._connected


async def _read(sources: Source | Iterable[Source]) -> list[Document]:
    # What only submitting needs is imported late, because it takes longer than all the rest.
    from moorage.client._sources import documents_of

    return await anyio.to_thread.run_sync(documents_of, sources)


def cluster_of(client: AsyncClient) -> ClusterAccess:
    """For the commands, whose screens also show nodes, quotas and queues."""
    return client._cluster()  # noqa: SLF001


def job_of(client: AsyncClient, view: JobView) -> AsyncJob:
    """For the dashboard, which has its jobs from a watch."""
    return AsyncJob(partial(cluster_of, client), view)
