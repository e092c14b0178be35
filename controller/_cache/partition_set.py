"""The partitions of one informer: it runs a reflector for each, and sums up their health."""

from collections.abc import Callable, Iterator
from functools import partial

import anyio
from anyio.abc import TaskGroup

from controller._api.discovery import Endpoint
from controller._cache.namespaces import Namespaces, SelectedNamespaces
from controller._cache.partition import Partition, PartitionOwner
from controller._cache.reflector import Reflector
from controller.errors import Error, Forbidden, UnknownKind

MakeReflector = Callable[[Partition], Reflector]


class PartitionSet:
    """The sums are kept up to date, so that a read costs the same with any number of namespaces."""

    def __init__(self, owner: PartitionOwner) -> None:
        self._owner = owner
        self.namespaces: Namespaces = ()
        """Where a namespaced kind is cached. The informer sets it before the start."""
        self._current: dict[str, Partition] = {}
        self._leaving: dict[str, Partition] = {}
        """For each namespace, the last removed partition whose deletes are not all delivered."""
        self._unsynced: set[Partition] = set()
        self._problems: dict[Partition, Error] = {}
        self._endpoint: Endpoint | None = None
        self.has_started = False

    def __iter__(self) -> Iterator[Partition]:
        return iter(list(self._current.values()))

    def of(self, namespace: str) -> Partition | None:
        return self._current.get("") or self._current.get(namespace)

    @property
    def selected(self) -> SelectedNamespaces | None:
        return self.namespaces if isinstance(self.namespaces, SelectedNamespaces) else None

    # Running

    async def run(self, reflector: MakeReflector) -> None:
        self.has_started, namespaces = True, self.namespaces
        if namespaces:
            # Until the kind's scope and the namespaces are known, this partition holds any error.
            waiting = self._add("")
            endpoint = await reflector(waiting).discover()
            if not endpoint.namespaced:
                namespaces = ()
            elif isinstance(namespaces, SelectedNamespaces):
                await namespaces.known.wait()
                self._endpoint = endpoint  # There may be no namespace whose list would set it.
            self._remove(waiting)
        async with anyio.create_task_group() as tasks:
            if isinstance(namespaces, SelectedNamespaces):
                namespaces.subscribe(partial(self._add_or_remove, tasks, reflector, namespaces))
                self._owner.health_changed(waiting)
            else:
                for namespace in namespaces or [""]:
                    tasks.start_soon(reflector(self._add(namespace)).run)
            await anyio.sleep_forever()

    def _add_or_remove(
        self, tasks: TaskGroup, reflector: MakeReflector, selected: SelectedNamespaces, name: str
    ) -> None:
        if name in selected.names:
            partition = self._add(name)
            tasks.start_soon(self._follow, partition, reflector(partition), self._leaving.get(name))
        else:
            partition = self._leaving[name] = self._current[name]
            self._remove(partition)
            self._owner.health_changed(partition)

    async def _follow(
        self, partition: Partition, reflector: Reflector, previous: Partition | None
    ) -> None:
        if previous:  # Its deletes would otherwise reach the handlers after the new creates.
            await previous.emptied.wait()
        await partition.fill_until_removed(reflector.run)
        if self._leaving.get(partition.namespace) is partition:
            del self._leaving[partition.namespace]

    def _add(self, namespace: str) -> Partition:
        partition = self._current[namespace] = Partition(self._owner, namespace)
        self._unsynced.add(partition)
        return partition

    def _remove(self, partition: Partition) -> None:
        del self._current[partition.namespace]
        self._unsynced.discard(partition)
        self._problems.pop(partition, None)
        partition.removed.set()

    # Health

    def note_health(self, partition: Partition) -> None:
        if partition.removed.is_set():
            return
        self._endpoint = partition.endpoint or self._endpoint
        if partition.synced:
            self._unsynced.discard(partition)
        if partition.problem:
            self._problems[partition] = partition.problem
        else:
            self._problems.pop(partition, None)

    @property
    def endpoint(self) -> Endpoint | None:
        """The kind's endpoint, or None before the first list and while the CRD is gone."""
        problems = self._problems.values()
        if problems and any(isinstance(problem, UnknownKind) for problem in problems):
            return None
        return self._endpoint

    @property
    def was_served(self) -> bool:
        return self._endpoint is not None

    @property
    def problem(self) -> Error | None:
        return next(iter(self._problems.values()), None)

    @property
    def outage(self) -> Error | None:
        """Like `problem`, but it ignores the selected namespaces that are refused."""
        return next((e for each, e in self._problems.items() if not self._is_refused(each)), None)

    def have_settled(self, *, optional: bool) -> bool:
        """Whether the start need not wait for any partition."""
        return all((optional and p.problem) or self._is_refused(p) for p in self._unsynced)

    def unlisted(self) -> list[str]:
        """The namespaces whose first list is not stored yet, and may be expected to succeed."""
        return [p.namespace for p in self._unsynced if not p.endpoint and not self._is_refused(p)]

    def _is_refused(self, partition: Partition) -> bool:
        """Whoever labels a namespace may not have granted access to it yet. That must not stop
        the work in the other namespaces.
        """
        is_selected = self.selected is not None and bool(partition.namespace)
        return is_selected and isinstance(partition.problem, Forbidden)
