"""Gives each plugin a controller of its own, and declares the rights that they need."""

from controller import Json, Key
from controller.manifests import READ, RECORD, Permission, allow
from mappers.labels import RUN, TASK, labels_of
from reconcilers.api.codes import TaskStep
from reconcilers.api.task import Task
from reconcilers.jobs import JobFramework, kubelet_errors
from reconcilers.jobs.outcomes import OutcomeFinalizer
from reconcilers.pods import POD
from reconcilers.task import array
from reconcilers.task.adapter import TaskAdapter
from reconcilers.task.array.adapter import ArrayAdapter
from reconcilers.task.attempts import NETWORK_POLICY, SERVICE
from reconcilers.task.cache import watch_tasks
from reconcilers.task.data import code
from reconcilers.task.data.store import DataStore
from reconcilers.task.dependencies import Dependencies
from reconcilers.task.executor import POD_TEMPLATE, TaskRuntime
from reconcilers.task.metrics import TaskMetrics
from reconcilers.task.registry import Plugins
from reconcilers.task.settings import TaskSettings


def setup(jobs: JobFramework, settings: TaskSettings, plugins: Plugins) -> None:
    manager = jobs.manager
    tasks = watch_tasks(manager)
    tasks.subscribe(TaskMetrics(jobs.metrics).on_task)
    store = DataStore(settings.data, lambda: manager.is_leader) if settings.data.root else None
    adapters: list[TaskAdapter] = []

    def wake(key: Key) -> None:
        """Each controller ignores a Task of another plugin."""
        for adapter in adapters:
            adapter.wake(key)

    errors, dependencies = kubelet_errors.KubeletErrors(), Dependencies(manager, wake)
    runtime = TaskRuntime(jobs, settings, plugins, store, errors, dependencies)
    runtime.kubelet_errors.follow_events(manager)
    for name, plugin in plugins.items():
        adapter = (ArrayAdapter if plugin is array.plugin else TaskAdapter)(runtime, plugin)
        jobs.add(adapter, name=f"task-{name}", watches=adapter.watches(), workers=settings.workers)
        adapters.append(adapter)
    informers = [adapter.informer for adapter in adapters]
    code.setup(manager, store)
    OutcomeFinalizer(manager, Task, TASK, informers, _awaits_outcome, tasks)


def _awaits_outcome(task: Task, obj: Json) -> bool:
    is_judged = task.status.step in (TaskStep.CREATING, TaskStep.CREATED)
    return is_judged and labels_of(obj).get(RUN, task.run) == task.run


def permissions(plugins: Plugins) -> list[Permission]:
    return [
        allow(Task, [*READ, "patch", "delete"]),
        allow(Task, ["patch"], subresource="status"),
        # Some clusters ask this of whoever sets blockOwnerDeletion in an owner reference.
        allow(Task, ["update"], subresource="finalizers"),
        allow(POD_TEMPLATE, READ),
        allow(POD, [*READ, "create", "patch", "delete"]),
        *(allow(plugin.kind, [*READ, "create", "patch", "delete"]) for plugin in plugins.values()),
        allow(NETWORK_POLICY, ["create"]),
        *(allow(SERVICE, ["get", "create", "delete"]) for each in plugins.values() if each.service),
        code.PERMISSION,
        kubelet_errors.PERMISSION,
        RECORD,
    ]
