"""The Tasks of one plugin as a kind of job."""

from typing import Any

from controller import Informer, Json, Key, Watch
from reconcilers.admission import Admit, Evict, Extension, Shape, Stage, Wait
from reconcilers.api.codes import FOR_OBSTACLE, TaskPhase, TaskStep, WaitReason
from reconcilers.api.job import BadSpec, Topology
from reconcilers.api.task import Task
from reconcilers.jobs import Adapter, AttemptObjects, JobState
from reconcilers.jobs.backoff import pause_in_words
from reconcilers.task import attempts, cleanup, registry
from reconcilers.task.cache import watch_tasks
from reconcilers.task.data import code
from reconcilers.task.draft import TaskDraft
from reconcilers.task.executor import Executor, TaskRuntime
from reconcilers.task.loop import AttemptLoop
from reconcilers.task.plugin import Attempt, Plugin
from reconcilers.task.remote import FINALIZER, RemoteExecutor
from reconcilers.times import seconds


class TaskAdapter(Adapter[Task, TaskDraft]):
    kind = Task
    draft = TaskDraft
    may_extend = True

    def __init__(self, runtime: TaskRuntime, plugin: Plugin[Any]) -> None:
        def serves(task: Json) -> bool:
            """The pod plugin also answers for blocks whose plugin this manager lacks."""
            name = registry.plugin_name(task["spec"])
            return plugin.name == (name if name in runtime.plugins else registry.POD)

        self.serves, self.source = serves, watch_tasks(runtime.jobs.manager)
        self._jobs, self._settings, self._plugin = runtime.jobs, runtime.settings, plugin
        self._dependencies = runtime.dependencies
        self._local = Executor(runtime, plugin, self.wake)
        self._remote = None
        if (config := plugin.remote_cluster(self._settings)) and config.enabled:
            cluster = self._jobs.manager.add_cluster(config.name, config.connection)
            self._remote = RemoteExecutor(runtime, plugin, self.wake, cluster)

    def watches(self) -> list[Watch]:
        return self._local.watches() + (self._remote.watches() if self._remote else [])

    @property
    def informer(self) -> Informer:
        """Of the objects that its attempts create here."""
        return self._local.objects

    def progress(self, job: Task) -> object:
        return job.status.step, job.status.attempt, job.finished

    def state(self, job: Task) -> JobState | None:
        status, priority = job.status, job.spec.priority or 0
        since = job.waits_since
        if job.metadata.deletion_timestamp or _plugin_name(job) != self._plugin.name:
            return None
        if status.step in (TaskStep.CREATING, TaskStep.CREATED):
            since, has_objects = seconds(status.start_time), status.step == TaskStep.CREATED
            return JobState(job.run, Stage.ADMITTED, since, priority, has_objects)
        if status.step == TaskStep.STOPPING:
            return JobState(job.run, Stage.RELEASING, since, priority)
        is_held = job.spec.abort or job.spec.suspend or job.unmet_dependencies or job.awaits_code
        if status.step or job.finished or is_held or not self._executor(job).can_start(job):
            return None
        base_template = job.spec.pod_template_name or self._settings.pod.default_pod_template_name
        # The executor follows a missing CRD by itself, and the job is here only once it has come.
        reason = None if status.reason == WaitReason.MISSING_CRD else status.reason
        return JobState(
            job.run,
            Stage.WAITING,
            since,
            priority,
            reason=reason,
            has_fixed_shape=not base_template,
        )

    async def shape(self, job: Task) -> Shape:
        if not self._executor(job).is_local:  # it takes no capacity here
            return Shape()
        return attempts.shape(self._plugin, await self._attempt(job))

    def topology(self, job: Task) -> Topology | None:
        return attempts.topology_of(job)

    def time_limit(self, job: Task) -> float:
        return attempts.time_limit(job)

    def on_time_limit(self, draft: TaskDraft, cause: str) -> None:
        """The attempt loop has done that, with the logs at hand."""

    async def objects(self, job: Task) -> AttemptObjects:
        executor = self._executor(job)
        remote = None if executor.is_local else executor.client
        return attempts.to_check(self._plugin, await self._attempt(job), remote)

    def on_extension(self, draft: TaskDraft, extension: Extension) -> None:
        draft.show_extension(extension)

    async def advance(self, draft: TaskDraft) -> float | None:
        task = draft.obj
        is_deleted, is_over = task.metadata.deletion_timestamp, task.finished or task.spec.abort
        may_expire = task.finished and not (task.status.step or is_deleted)
        draft.follow_suspend()
        if not (is_over or is_deleted or task.status.step) and await self._must_wait(draft):
            return None
        wake = await self._advance(draft)
        if may_expire and not self._dependencies.delays_expiry(task):
            return await cleanup.expire(draft, self._settings, self._pods)
        return wake

    async def _must_wait(self, draft: TaskDraft) -> bool:
        """Whether it waits for other Tasks or for its code. Raises `BadSpec`."""
        task = draft.obj
        code.check(task, self._settings, is_local=self._executor(task).is_local)
        if task.unmet_dependencies and (failure := await self._dependencies.follow(draft)):
            self._loop(draft).end(failure)
        elif task.awaits_code and not task.unmet_dependencies:
            draft.show(TaskPhase.WAITING_FOR_RESOURCES, code.AWAITED, WaitReason.MISSING_CODE)
        return bool(task.unmet_dependencies) or task.awaits_code

    async def _advance(self, draft: TaskDraft) -> float | None:
        task, name = draft.obj, _plugin_name(draft.obj)
        draft.follow_timeout()
        if name != self._plugin.name:
            if task.spec.abort and not (task.status.step or task.finished):
                draft.abort(task.metadata.name)  # only the plugin could stop what runs
            elif not task.finished:
                draft.show(TaskPhase.WAITING_FOR_RESOURCES, f"the plugin {name} is not installed")
            return None
        if self._remote and self._remote.takes(task):
            return await self._loop(draft).step() if await self._remote.prepare(draft) else None
        # If its cluster has left the settings, nothing more can be done there.
        await draft.remove_finalizers(FINALIZER)
        return None if task.metadata.deletion_timestamp else await self._loop(draft).step()

    def on_wait(self, draft: TaskDraft, wait: Wait) -> None:
        phase = TaskPhase.WAITING_FOR_RESOURCES if wait.reason in FOR_OBSTACLE else TaskPhase.QUEUED
        draft.show(phase, wait.message_replacing(draft.status.message), wait.reason)

    def on_admit(self, draft: TaskDraft, admit: Admit) -> None:
        draft.show(TaskPhase.QUEUED, "admitted")
        draft.status.step, draft.status.start_time = TaskStep.CREATING, draft.ctx.now()

    def on_evict(self, draft: TaskDraft, evict: Evict) -> None:
        draft.close_as_evicted(attempts.object_name(draft.obj, self._plugin), evict)
        message = evict.cause + pause_in_words(draft.status)
        draft.show(TaskPhase.QUEUED, message, WaitReason.REQUEUED)

    def fail(self, draft: TaskDraft, error: BadSpec) -> None:
        self._loop(draft).end(attempts.bad_spec(error))

    def forget(self, key: Key) -> None:
        for executor in filter(None, (self._local, self._remote)):
            executor.forget(key)

    async def _pods(self, task: Task) -> list[Json]:
        """Those of its latest attempt in our own cluster."""
        return await self._local.pods(task)

    def _executor(self, task: Task) -> Executor:
        return self._remote if self._remote and self._remote.takes(task) else self._local

    def _loop(self, draft: TaskDraft) -> AttemptLoop:
        return AttemptLoop(draft, self._executor(draft.obj), self._jobs.metrics)

    async def _attempt(self, task: Task) -> Attempt:
        executor = self._executor(task)
        kind = await executor.served(task) or self._plugin.default_kind
        return await executor.attempt(task, kind)


def _plugin_name(task: Task) -> str:
    return registry.plugin_name(task.spec.model_extra or {})
