"""Attempts that run on another cluster.

An owner reference cannot cross clusters, so labels mark what is a Task's, and a finalizer on the
Task removes it. The queue knows nothing of that cluster's capacity, and admits such a Task at once.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from controller import Cluster, Json, Key
from controller.errors import UnknownKind
from mappers.labels import TASK, TASK_UID, labels_of
from reconcilers.api.codes import TaskPhase, TaskStep
from reconcilers.api.task import Task
from reconcilers.jobs.teardown import delete_all
from reconcilers.pods import POD, trim
from reconcilers.task.draft import TaskDraft
from reconcilers.task.executor import Executor, TaskRuntime
from reconcilers.task.plugin import Plugin

FINALIZER = "moorage.dev/remote"


class RemoteExecutor(Executor):
    is_local = False

    def __init__(
        self,
        runtime: TaskRuntime,
        plugin: Plugin[Any],
        wake: Callable[[Key], None],
        cluster: Cluster,
    ) -> None:
        pods = cluster.watch(POD, labels=TASK, transform=trim)
        super().__init__(runtime, plugin, wake, (cluster, pods))
        self._cluster = cluster
        self._under_way: set[Key] = set()
        self._is_known = False  # whether the cluster is up or down
        cluster.subscribe(self._on_health)

    def forget(self, key: Key) -> None:
        super().forget(key)
        self._under_way.discard(key)

    def owns(self, obj: Json, task: Task) -> bool:
        return labels_of(obj).get(TASK_UID) == task.metadata.uid

    def can_start(self, task: Task) -> bool:
        is_ready = FINALIZER in task.metadata.finalizers and not self._cluster.problem
        return is_ready and super().can_start(task)

    def takes(self, task: Task) -> bool:
        """An attempt that began locally, before the setting was made, also ends there."""
        is_new = not (task.status.step or task.finished or task.metadata.deletion_timestamp)
        return is_new or FINALIZER in task.metadata.finalizers

    async def prepare(self, draft: TaskDraft) -> bool:
        """Returns whether the attempt loop may take a step."""
        task = draft.obj
        self._under_way.add(task.key)
        if task.metadata.deletion_timestamp:
            if not self._cluster.problem and await self._delete_all(task):
                await draft.remove_finalizers(FINALIZER)
            return False
        if not task.status.step and (task.finished or task.spec.abort):
            self._under_way.discard(task.key)
            return True
        if not self._cluster.problem:
            await draft.set_finalizers(list(dict.fromkeys([*task.metadata.finalizers, FINALIZER])))
            return True
        if self._is_known and not task.finished:
            has_begun = task.status.step in (TaskStep.CREATED, TaskStep.READING)
            phase = (has_begun and task.status.phase) or TaskPhase.WAITING_FOR_RESOURCES
            draft.show(phase, f"waits for the cluster {self._cluster.name}, which is down")
        return False

    async def _delete_all(self, task: Task) -> bool:
        """Returns whether all is gone. Otherwise the event of a deletion will wake us."""
        namespace, ours = task.metadata.namespace, {TASK_UID: task.metadata.uid}
        with suppress(UnknownKind):
            found = await self.client.list(
                self.objects, namespace=namespace, labels=ours, live=True
            )
            return not await delete_all(self.client, found)
        return True

    def _on_health(self) -> None:
        self._is_known = True
        for key in self._under_way:
            self._wake(key)
