"""Gives each plugin a controller of its own, and declares the rights that they need."""

from controller.manifests import READ, RECORD, Permission, allow
from reconcilers.api.task import Task
from reconcilers.jobs import JobFramework
from reconcilers.pods import POD
from reconcilers.task import array
from reconcilers.task.adapter import TaskAdapter
from reconcilers.task.array.adapter import ArrayAdapter
from reconcilers.task.data.store import DataStore
from reconcilers.task.executor import POD_TEMPLATE, TaskRuntime
from reconcilers.task.metrics import TaskMetrics
from reconcilers.task.registry import Plugins
from reconcilers.task.settings import TaskSettings


def setup(jobs: JobFramework, settings: TaskSettings, plugins: Plugins) -> None:
    manager = jobs.manager
    manager.watch(Task).subscribe(TaskMetrics(jobs.metrics).on_task)
    store = DataStore(settings.data, lambda: manager.is_leader) if settings.data.root else None
    runtime = TaskRuntime(jobs, settings, plugins, store)
    for name, plugin in plugins.items():
        adapter = (ArrayAdapter if plugin is array.plugin else TaskAdapter)(runtime, plugin)
        jobs.add(adapter, name=f"task-{name}", watches=adapter.watches(), workers=settings.workers)


def permissions(plugins: Plugins) -> list[Permission]:
    return [
        allow(Task, [*READ, "patch", "delete"]),
        allow(Task, ["patch"], subresource="status"),
        # Some clusters ask this of whoever sets blockOwnerDeletion in an owner reference.
        allow(Task, ["update"], subresource="finalizers"),
        allow(POD_TEMPLATE, READ),
        allow(POD, [*READ, "create", "patch", "delete"]),
        *(allow(plugin.kind, [*READ, "create", "delete"]) for plugin in plugins.values()),
        RECORD,
    ]
