"""Attempts that run on another cluster.

An owner reference cannot cross clusters, so labels mark what is a Task's, and a finalizer on the
Task removes it. The queue knows nothing of that cluster's room, so such a Task does not wait in it.
"""

from collections.abc import Callable
from typing import Any

from controller import Cluster, Context, Event, Json, Key, Manager, Result
from controller.errors import UnknownKind
from mappers.labels import TASK, TASK_UID, labels_of
from reconcilers.api.codes import TaskPhase, TaskStep
from reconcilers.api.task import Task
from reconcilers.pods import POD, trim
from reconcilers.task.data.store import Store
from reconcilers.task.loop import Loop
from reconcilers.task.plugin import Plugin
from reconcilers.task.record import Record
from reconcilers.task.settings import TaskSettings
from reconcilers.task.site import Site

FINALIZER = "moorage.dev/remote"


class RemoteSite(Site):
    is_local = False

    def __init__(
        self,
        manager: Manager,
        cluster: Cluster,
        plugin: Plugin[Any],
        settings: TaskSettings,
        store: Store | None,
        wake: Callable[[Key], None],
    ) -> None:
        pods = cluster.watch(POD, labels=TASK, transform=trim)
        super().__init__(manager, plugin, settings, store, wake, (cluster, pods))

    def owns(self, obj: Json, task: Task) -> bool:
        return labels_of(obj).get(TASK_UID) == task.metadata.uid


class RemoteLoop:
    def __init__(
        self, loop: Loop, site: RemoteSite, cluster: Cluster, wake: Callable[[Key], None]
    ) -> None:
        self._loop, self._site, self._cluster, self._wake = loop, site, cluster, wake
        self._under_way: set[Key] = set()
        self._is_known = False
        cluster.subscribe(self._on_change)

    def takes(self, task: Task) -> bool:
        """An attempt that began here before the setting was made ends here."""
        is_new = not (task.status.step or task.finished or task.metadata.deletion_timestamp)
        return is_new or FINALIZER in task.metadata.finalizers

    def on_event(self, event: Event) -> None:
        if event.new is None:
            self._under_way.discard(event.key)

    async def __call__(self, task: Task, ctx: Context) -> Result | None:
        self._under_way.add(task.key)
        if task.metadata.deletion_timestamp:
            if not self._cluster.problem and await self._remove(task):
                await ctx.client.remove_finalizer(task, FINALIZER)
            return None
        is_idle = not task.status.step and (task.finished or task.spec.abort)
        if is_idle:
            self._under_way.discard(task.key)
            return await self._loop(task, ctx)
        if self._cluster.problem:
            await self._wait(Record(task, ctx))
            return None
        return await self._loop(await ctx.client.add_finalizer(task, FINALIZER), ctx)

    async def _wait(self, record: Record) -> None:
        if self._is_known and not record.task.finished:
            started = record.status.step in (TaskStep.CREATED, TaskStep.READING)
            phase = record.status.phase if started else None
            message = f"waits for the cluster {self._cluster.name}, which is down"
            record.show(phase or TaskPhase.WAITING_FOR_RESOURCES, message)
            await record.save()

    async def _remove(self, task: Task) -> bool:
        """Returns whether all is gone. Otherwise the event of a deletion will wake us."""
        client, ours = self._cluster.client, {TASK_UID: task.metadata.uid}
        try:
            left = await client.list(
                self._site.plugin.kind, namespace=task.metadata.namespace, labels=ours, live=True
            )
        except UnknownKind:
            return True
        return all([await client.delete(obj, missing_ok=True) for obj in left])

    def _on_change(self) -> None:
        self._is_known = True
        for key in self._under_way:
            self._wake(key)
