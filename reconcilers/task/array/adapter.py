"""Arrays as a kind of job. Each active one has an `ArrayRun`, which gets the events of its pods."""

from dataclasses import replace
from functools import partial
from typing import Any

from controller import Event, Json, Key
from controller.meta import is_controlled_by
from mappers.labels import INDEX, TASK, TASK_UID, labels_of
from reconcilers.api.job import BadSpec
from reconcilers.api.task import Task
from reconcilers.jobs.elastic import ElasticPodSet
from reconcilers.jobs.owned import uid_of
from reconcilers.jobs.teardown import delete_all
from reconcilers.pods import POD, has_ended, watch_pods
from reconcilers.task import attempts
from reconcilers.task.adapter import TaskAdapter
from reconcilers.task.array import finalizer, relabel
from reconcilers.task.array.members import Members
from reconcilers.task.array.run import ArrayRun
from reconcilers.task.array.tokens import TokenPool
from reconcilers.task.cache import with_parameters
from reconcilers.task.draft import TaskDraft
from reconcilers.task.executor import TaskRuntime
from reconcilers.task.plugin import Plugin

_BY_ARRAY = "array-uid"


class ArrayAdapter(TaskAdapter):
    is_elastic = True

    def __init__(self, runtime: TaskRuntime, plugin: Plugin[Any]) -> None:
        super().__init__(runtime, plugin)
        self._client = self._local.client
        self._tokens = TokenPool(self._settings.array.token_limit, self.wake)
        self._runs: dict[Key, ArrayRun] = {}
        pods = watch_pods(self._jobs.manager)
        pods.add_index(_BY_ARRAY, _array_uid)
        pods.subscribe(self._on_pod)
        self._jobs.manager.add(finalizer.controller())

    def progress(self, job: Task) -> None:
        """One call of `advance` does a batch of the work, and asks to be woken for the rest."""

    def state(self, job: Task) -> None:
        """Its members are admitted one by one, so the array as a whole has no claim."""

    async def restore(self, job: Task) -> None:
        if _is_active(job) and (job.status.step or not (job.unmet_dependencies or job.awaits_code)):
            run = await self._run_of(job)
            if not job.spec.suspend:
                run.state.queue_members(self._jobs.manager.clock().timestamp())

    def forget(self, key: Key) -> None:
        if run := self._runs.pop(key, None):
            run.close()

    async def _advance(self, draft: TaskDraft) -> float | None:
        task, wake = draft.obj, None
        try:
            if _is_active(task):
                wake = await (await self._run_of(task)).advance(draft)
        except BadSpec as error:
            if not draft.obj.finished:
                self.fail(draft, error)
            await draft.save()
            if await self._stop_members(draft):
                draft.status.step = None
        if not _is_active(draft.obj):
            self.forget(task.key)
        return wake

    async def _run_of(self, task: Task) -> ArrayRun:
        if (run := self._runs.get(task.key)) and run.is_of(task):
            return run
        self.forget(task.key)
        fatal, queue = None, self._jobs.queue
        config = attempts.config_of(self._plugin, await with_parameters(task, self._client))
        try:
            array = await self._local.attempt(task, POD)
        except BadSpec as error:  # its base template is gone, and the members that run must stop
            array = attempts.attempt_of(task, self._plugin, POD, self._settings)
            fatal = attempts.bad_spec(error)
        pods = ElasticPodSet(queue, task, partial(self.wake, task.key))
        pods.update(
            task.spec.priority or 0, self.time_limit(task), is_checked=bool(task.status.step)
        )
        array, members = replace(array, config=config), Members(pods, self._tokens)
        run = self._runs[task.key] = ArrayRun(array, members, self._local, self._jobs, fatal)
        try:  # the list is newer than the events that come in while it is read
            run.state.inbox.extend([(pod, False) for pod in await self._pods(task)])
        except BaseException:
            self.forget(task.key)
            raise
        run.state.process_events(self._jobs.manager.clock().timestamp())
        return run

    async def _pods(self, task: Task) -> list[Json]:
        index = _BY_ARRAY, task.metadata.uid
        return await self._client.list(POD, namespace=task.metadata.namespace, index=index)

    async def _stop_members(self, draft: TaskDraft) -> bool:
        """For an array that can no longer be read or built. Returns False to be called again."""
        pods = [pod for pod in await self._pods(draft.obj) if is_controlled_by(pod, draft.obj)]
        running = [pod for pod in pods if not has_ended(pod)]
        if not draft.save_logs(running):
            return False
        for pod in filter(finalizer.is_on, pods):
            await finalizer.remove(pod, self._client)
        await delete_all(self._client, running, if_unchanged=False)
        return True

    def _on_pod(self, event: Event) -> None:
        if not self._runs:
            return
        old, new = event.old, event.new
        lost_labels = bool(old and new and relabel.was_stripped(old, new))
        if pod := old if lost_labels else new or old:
            run = self._runs.get(Key(event.key.namespace, labels_of(pod).get(TASK, "")))
            if run and not lost_labels:
                run.state.inbox.append((pod, new is None))
            elif run and is_controlled_by(pod, run.state.array.task):
                run.to_relabel.setdefault(uid_of(pod), pod)


def _is_active(task: Task) -> bool:
    return not task.metadata.deletion_timestamp and (bool(task.status.step) or not task.finished)


def _array_uid(pod: Json) -> list[str]:
    labels = labels_of(pod)
    return [labels[TASK_UID]] if INDEX in labels and TASK_UID in labels else []
