"""Gives each plugin a controller of its own, and declares the rights that they need."""

from typing import Any

import anyio.lowlevel
import structlog

from controller import Context, Controller, Key, Manager, Result, Watch
from controller.manifests import READ, RECORD, Permission, allow
from controller.predicates import has_labels
from mappers.labels import PLUGIN
from mappers.task import to_task
from reconcilers.admission import Decision, Queue, Wait
from reconcilers.api.codes import TaskPhase
from reconcilers.api.task import Task
from reconcilers.jobs.metrics import JobMetrics
from reconcilers.pods import POD
from reconcilers.task import array, registry
from reconcilers.task.array.loop import ArrayLoop
from reconcilers.task.claims import Claims, Unqueued
from reconcilers.task.data.store import Store
from reconcilers.task.loop import Loop
from reconcilers.task.metrics import Totals
from reconcilers.task.plugin import Plugin
from reconcilers.task.record import Record
from reconcilers.task.registry import Plugins, plugin_name
from reconcilers.task.remote import FINALIZER, RemoteLoop, RemoteSite
from reconcilers.task.settings import TaskSettings
from reconcilers.task.site import POD_TEMPLATE, Site

_BY_PLUGIN = "plugin"
_AFTER_NEWS = -100  # the priority of the other objects that were there at the start


def setup(
    manager: Manager, queue: Queue, settings: TaskSettings, plugins: Plugins, metrics: JobMetrics
) -> None:
    manager.watch(Task).subscribe(Totals(metrics).on_task)
    manager.watch(Task).add_index(_BY_PLUGIN, lambda task: [plugin_name(task["spec"])])
    store = Store(settings.data, lambda: manager.is_leader) if settings.data.root else None
    controllers = [
        _PluginController(manager, queue, settings, store, plugin, plugins, metrics)
        for plugin in plugins.values()
    ]

    async def start() -> None:
        for each in controllers:
            await each._prime()
        queue.start()

    manager.add(start)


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


class _PluginController:
    def __init__(
        self,
        manager: Manager,
        queue: Queue,
        settings: TaskSettings,
        store: Store | None,
        plugin: Plugin[Any],
        plugins: Plugins,
        metrics: JobMetrics,
    ) -> None:
        self._client, self._name, self._plugins = manager.client, plugin.name, plugins
        ours = [has_labels({PLUGIN: plugin.name})]
        elsewhere = settings.ray.remote_cluster_config
        is_remote = plugin.name == "ray" and elsewhere.enabled
        cluster = manager.add_cluster(elsewhere.name, elsewhere.connection) if is_remote else None
        self._controller = Controller(
            Task,
            self._reconcile,
            name=f"task-{plugin.name}",
            when=[lambda event: any(self._serves(task["spec"]) for task in event.states)],
            watches=[
                Watch(kind, to_task, when=ours, optional=True, cluster=where)
                for kind in {POD, plugin.kind}
                for where in {None, cluster}
            ],
            workers=settings.workers,
        )
        site = Site(manager, plugin, settings, store, self._controller.enqueue)
        self._loop = (
            ArrayLoop(manager, queue, site, self._wake, metrics)
            if plugin is array.plugin
            else Loop(site, Claims(queue, site, self._wake), metrics)
        )
        self._early: set[Key] | None = set()
        """Keys that came before the claims were put. None once they are."""
        self._remote = None
        if cluster:
            wake = self._controller.enqueue
            site = RemoteSite(manager, cluster, plugin, settings, store, wake)
            self._remote = RemoteLoop(Loop(site, Unqueued(), metrics), site, cluster, wake)
            manager.watch(Task).subscribe(self._remote.on_event)
        manager.add(self._controller)
        manager.watch(Task).subscribe(self._loop.on_event)

    def _serves(self, spec: dict[str, Any]) -> bool:
        """The pod plugin also answers for blocks whose plugin this manager lacks."""
        name = plugin_name(spec)
        return self._name == (name if name in self._plugins else registry.POD)

    async def _reconcile(self, task: Task, ctx: Context) -> Result | None:
        if self._early is not None:  # to wait here would hold up a shutdown
            self._early.add(task.key)
            return None
        blocks = task.spec.model_extra or {}
        if (name := plugin_name(blocks)) == self._name:
            if self._remote and self._remote.takes(task):
                return await self._remote(task, ctx)
            # Its cluster has left the settings, so nothing more can be done there.
            return await self._loop(await ctx.client.remove_finalizer(task, FINALIZER), ctx)
        if self._serves(blocks) and not task.finished:
            record = Record(task, ctx)
            if task.spec.abort and not task.status.step:  # only the plugin could stop what runs
                record.abort(task.metadata.name)
            else:
                record.show(TaskPhase.WAITING_FOR_RESOURCES, f"the plugin {name} is not installed")
            await record.save()
        return None

    async def _prime(self) -> None:
        """Put every claim before the first pass, or a restart would reorder the queue."""
        for task in await self._client.list(Task, index=(_BY_PLUGIN, self._name)):
            try:
                if not (self._remote and self._remote.takes(task)):
                    await self._loop.prime(task)
            except Exception as error:  # its reconcile will try again, and report it in full
                structlog.get_logger().warning(
                    "no claim yet", task=str(task.key), error=repr(error)
                )
            await anyio.lowlevel.checkpoint()
        early, self._early = self._early or (), None
        for key in early:
            self._controller.enqueue(key, priority=_AFTER_NEWS)

    def _wake(self, key: Key, decision: Decision | None) -> None:
        self._controller.enqueue(key, priority=-10 if isinstance(decision, Wait) else 0)
