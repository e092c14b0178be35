"""Connects kinds of job to one queue, and starts that once it has the claims of all of them."""

import asyncio
from collections.abc import Sequence
from typing import Any

from controller import Cluster, Controller, Manager, Watch
from reconcilers.admission import AnyQueue
from reconcilers.jobs.adapter import Adapter, D, R
from reconcilers.jobs.checks import Checks
from reconcilers.jobs.logs import LogSaver
from reconcilers.jobs.metrics import JobMetrics
from reconcilers.jobs.reconciler import JobReconciler


class JobFramework:
    def __init__(
        self,
        manager: Manager,
        queue: AnyQueue,
        metrics: JobMetrics,
        spokes: Sequence[Cluster] | None = None,
        logs: LogSaver | None = None,
    ) -> None:
        """`spokes` are the clusters that its jobs run on, if that is not the manager's own."""
        self.manager, self.queue, self.metrics = manager, queue, metrics
        self.checks = Checks(manager, spokes)
        self._logs = logs or LogSaver(manager)
        self._reconcilers: list[JobReconciler[Any, Any]] = []
        self._restored = asyncio.Event()
        manager.add(self._start)

    def add(
        self, adapter: Adapter[R, D], *, name: str, watches: Sequence[Watch], workers: int = 1
    ) -> JobReconciler[R, D]:
        """Give the adapter a controller. `watches` route the events of its jobs' objects."""
        reconciler = JobReconciler(
            adapter, self.queue, self.metrics, self.checks, self._logs, self._restored
        )
        self._reconcilers.append(reconciler)
        serves, source = adapter.serves, adapter.source or self.manager.watch(adapter.kind)
        adapter.controller = Controller(
            adapter.kind,
            reconciler,
            informer=adapter.source,
            name=name,
            when=[lambda event: not serves or any(map(serves, event.states)), adapter.is_news],
            watches=watches,
            workers=workers,
        )
        source.subscribe(reconciler.claims.on_event)
        self.manager.add(adapter.controller)
        return reconciler

    async def _start(self) -> None:
        """The first cycle must see every claim, or a restart would reorder the queue."""
        try:
            for reconciler in self._reconcilers:
                await reconciler.claims.restore(self.manager.client)
            self.queue.start()
        finally:
            self._restored.set()  # also at a shutdown, which waits for the reconciles
