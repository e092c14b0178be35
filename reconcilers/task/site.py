"""What one plugin needs of the cluster: whether its kind is served, and its objects and pods."""

import asyncio
from collections.abc import Callable
from typing import Any

import anyio

from controller import Cluster, Informer, Json, Key, Kind, Manager
from controller.errors import Error, UnknownKind
from controller.meta import is_controlled_by
from mappers.labels import INDEX, PLUGIN, RUN, TASK, labels_of
from reconcilers.api.job import BadSpec
from reconcilers.api.task import Task
from reconcilers.jobs.owned import LastStates, owner_uids, watch_owned
from reconcilers.pods import POD, watch_pods
from reconcilers.task.attempts import attempt_of, object_name
from reconcilers.task.data.store import Store
from reconcilers.task.plugin import Attempt, Plugin
from reconcilers.task.settings import TaskSettings

POD_TEMPLATE = Kind("v1", "PodTemplate", "podtemplates")
_BY_RUN = "task-run"
_DISCOVERY_INTERVAL_S = 2.0  # one request, however many Tasks wait, and none while none does


class Site:
    is_local = True

    def __init__(
        self,
        manager: Manager,
        plugin: Plugin[Any],
        settings: TaskSettings,
        store: Store | None,
        wake: Callable[[Key], None],
        elsewhere: tuple[Cluster, Informer] | None = None,
    ) -> None:
        """`elsewhere` is another cluster for the attempts to run on, and its pods."""
        source, pods = elsewhere or (manager, watch_pods(manager))
        self.plugin = plugin
        self.settings = settings
        self.store = store
        self.client = source.client
        self._home = manager.client
        self._wake = wake
        self._parked: set[Key] = set()
        self._wanted = asyncio.Event()
        self._last_states = LastStates(self._is_an_attempt)
        watch_owned(source, plugin.kind, pods).subscribe(self._last_states)
        pods.add_index(_BY_RUN, _run_of_task)
        manager.watch(POD_TEMPLATE)
        manager.add(self._await_crd)

    async def served(self, task: Task) -> Kind | None:
        """None while the operator's CRD is absent. The Task is woken when it appears."""
        if not self._parked:
            try:
                return (await self.client.resolve(self.plugin.kind))[0]
            except UnknownKind:
                self._wanted.set()
        self._parked.add(task.key)
        return None

    async def attempt(self, task: Task, kind: Kind) -> Attempt:
        """Raises `BadSpec` if the PodTemplate that it names is absent."""
        named, namespace = task.spec.pod_template_name, task.metadata.namespace
        base = None
        if name := named or self.settings.pod.default_pod_template_name:
            try:
                base = await self._home.find(POD_TEMPLATE, name, namespace=namespace)
                if base is None and named:  # it may have come in the same kubectl apply
                    base = await self._home.find(POD_TEMPLATE, name, namespace=namespace, live=True)
            except ValueError:  # not a name that any object could have
                base = None
        if base is None and named:
            raise BadSpec(f"spec.podTemplateName: there is no PodTemplate {named} in {namespace}")
        return attempt_of(task, self.plugin, kind, self.settings, base and base.get("template"))

    async def find(self, task: Task) -> Json | None:
        """The current attempt's object. None only if the server says so."""
        name, namespace = object_name(task, self.plugin), task.metadata.namespace
        for live in (False, True):
            try:
                obj = await self.client.find(self.plugin.kind, name, namespace=namespace, live=live)
            except UnknownKind:  # its objects went with the CRD
                return None
            if obj is not None and self.owns(obj, task):
                return obj
        return None

    def owns(self, obj: Json, task: Task) -> bool:
        return is_controlled_by(obj, task)

    def _is_an_attempt(self, obj: Json) -> bool:
        if INDEX in labels_of(obj):  # its array hears of each state by itself
            return False
        ours = owner_uids(obj, "Task") if self.is_local else TASK in labels_of(obj)
        return bool(ours) and labels_of(obj).get(PLUGIN, self.plugin.name) == self.plugin.name

    def before_deletion(self, task: Task) -> Json | None:
        return self._last_states.get(
            task.run, self.plugin.kind.name, object_name(task, self.plugin)
        )

    async def pods(self, task: Task) -> list[Json]:
        index = _BY_RUN, task.run
        return await self.client.list(POD, namespace=task.metadata.namespace, index=index)

    async def _await_crd(self) -> None:
        while await self._wanted.wait():
            await anyio.sleep(_DISCOVERY_INTERVAL_S)
            try:
                await self.client.resolve(self.plugin.kind)
            except Error:
                continue
            self._wanted.clear()
            while self._parked:
                self._wake(self._parked.pop())


def _run_of_task(pod: Json) -> list[str]:
    labels = labels_of(pod)
    return [labels[RUN]] if TASK in labels and RUN in labels else []
