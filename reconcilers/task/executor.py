"""The cluster on which one plugin's attempts run: whether it serves their kind, and their pods."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

import anyio

from controller import Cluster, Event, Informer, Json, Key, Kind, Watch
from controller.errors import Error, UnknownKind
from controller.meta import is_controlled_by
from controller.predicates import has_labels
from mappers.labels import INDEX, PLUGIN, RUN, TASK, labels_of
from mappers.task import to_task
from reconcilers.api.codes import WaitReason
from reconcilers.api.job import BadSpec
from reconcilers.api.task import Task
from reconcilers.disruptions import disruption_of
from reconcilers.jobs import JobFramework
from reconcilers.jobs.kubelet_errors import KubeletErrors
from reconcilers.jobs.lost_pods import LostPods
from reconcilers.jobs.owned import LastStates, find_owned, owner_uids, watch_owned
from reconcilers.pods import phase, watch_pods
from reconcilers.task.attempts import attempt_of, object_name
from reconcilers.task.data.store import DataStore
from reconcilers.task.dependencies import Dependencies
from reconcilers.task.plugin import Attempt, Plugin
from reconcilers.task.registry import Plugins
from reconcilers.task.settings import TaskSettings

POD_TEMPLATE = Kind("v1", "PodTemplate", "podtemplates")
_BLOCKED = (WaitReason.MISSING_CRD, WaitReason.DATA_STORE_DOWN)
_BY_RUN = "task-run"
_DISCOVERY_INTERVAL_S = 2.0  # one request, however many Tasks wait, and none while none does


class TaskRuntime(NamedTuple):
    """What the adapters of all plugins share."""

    jobs: JobFramework
    settings: TaskSettings
    plugins: Plugins
    store: DataStore | None
    kubelet_errors: KubeletErrors
    dependencies: Dependencies


class Executor:
    is_local = True

    def __init__(
        self,
        runtime: TaskRuntime,
        plugin: Plugin[Any],
        wake: Callable[[Key], None],
        remote: tuple[Cluster, Informer] | None = None,
    ) -> None:
        """`remote` is another cluster for the attempts to run on, and its pods."""
        manager = runtime.jobs.manager
        source, pods = remote or (manager, watch_pods(manager))
        self.plugin, self.settings, self.store = plugin, runtime.settings, runtime.store
        self.client, self._local_client = source.client, manager.client
        self.unblocked: set[Key] = set()
        """Tasks that may start, whatever their status says. The next decision corrects that."""
        self._wake, self._clock = wake, manager.clock
        self._waiting_for_crd: set[Key] = set()
        self._wanted = asyncio.Event()
        self._last_states = LastStates(self._is_an_attempt)
        self._pods, self.objects = pods, watch_owned(source, plugin.kind, pods)
        self.objects.subscribe(self._last_states)
        self._lost_pods, self.kubelet_errors = LostPods(self._had_started), runtime.kubelet_errors
        pods.subscribe(self._on_pod)
        pods.add_index(_BY_RUN, _run_of_task)
        manager.watch(POD_TEMPLATE)
        manager.add(self._await_crd)

    def watches(self) -> list[Watch]:
        when = [has_labels({PLUGIN: self.plugin.name})]
        return [Watch(informer, to_task, when=when) for informer in {self._pods, self.objects}]

    async def served(self, task: Task) -> Kind | None:
        """None while the operator's CRD is absent. The Task is woken when it appears."""
        if not self._waiting_for_crd:
            try:
                return (await self.client.resolve(self.plugin.kind))[0]
            except UnknownKind:
                self._wanted.set()
        self._waiting_for_crd.add(task.key)
        return None

    async def attempt(self, task: Task, kind: Kind) -> Attempt:
        """Raises `BadSpec` if the PodTemplate that it names is absent."""
        named, namespace = task.spec.pod_template_name, task.metadata.namespace
        base = None
        if name := named or self.settings.pod.default_pod_template_name:
            try:
                base = await self._local_client.find(POD_TEMPLATE, name, namespace=namespace)
                if base is None and named:  # it may have come in the same kubectl apply
                    base = await self._local_client.find(
                        POD_TEMPLATE, name, namespace=namespace, live=True
                    )
            except ValueError:  # not a name that any object could have
                base = None
        if base is None and named:
            raise BadSpec(f"spec.podTemplateName: there is no PodTemplate {named} in {namespace}")
        return attempt_of(task, self.plugin, kind, self.settings, base and base.get("template"))

    async def find(self, task: Task) -> Json | None:
        """The current attempt's object. None only if the server says so."""
        key = Key(task.metadata.namespace, object_name(task, self.plugin))
        return await find_owned(self.client, self.objects, key, lambda o: self.owns(o, task))

    def can_start(self, task: Task) -> bool:
        """False while it waits for its CRD or the data store, and could not use an admission."""
        return task.status.reason not in _BLOCKED or task.key in self.unblocked

    def forget(self, key: Key) -> None:
        self.unblocked.discard(key)

    def owns(self, obj: Json, task: Task) -> bool:
        return is_controlled_by(obj, task)

    def lost_pods(self, task: Task) -> list[Json]:
        return self._lost_pods.of(task.metadata.namespace, task.run)

    def _on_pod(self, event: Event) -> None:
        if (pod := event.new or event.old) and labels_of(pod).get(PLUGIN) == self.plugin.name:
            self._lost_pods(event)
            self.kubelet_errors.on_pod(self._clock, event)

    def _had_started(self, pod: Json) -> bool:
        is_notable = phase(pod) in ("Running", "Failed") or bool(disruption_of(pod))
        return is_notable and INDEX not in labels_of(pod)

    def _is_an_attempt(self, obj: Json) -> bool:
        if INDEX in labels_of(obj):  # an array gets each event of its pods directly
            return False
        ours = owner_uids(obj, "Task") if self.is_local else TASK in labels_of(obj)
        return bool(ours) and labels_of(obj).get(PLUGIN, self.plugin.name) == self.plugin.name

    def before_deletion(self, task: Task) -> Json | None:
        return self._last_states.get(
            task.run, self.plugin.kind.name, object_name(task, self.plugin)
        )

    async def pods(self, task: Task) -> list[Json]:
        index = _BY_RUN, task.run
        return await self.client.list(self._pods, namespace=task.metadata.namespace, index=index)

    async def _await_crd(self) -> None:
        while await self._wanted.wait():
            await anyio.sleep(_DISCOVERY_INTERVAL_S)
            try:
                await self.client.resolve(self.plugin.kind)
            except Error:
                continue
            self._wanted.clear()
            while self._waiting_for_crd:
                self._wake(self._waiting_for_crd.pop())


def _run_of_task(pod: Json) -> list[str]:
    labels = labels_of(pod)
    return [labels[RUN]] if TASK in labels and RUN in labels else []
