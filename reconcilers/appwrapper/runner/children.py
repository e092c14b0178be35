"""Finds an AppWrapper's objects and pods in the cache."""

from collections.abc import Iterator

from controller import Client, Informer, Json, Kind, Manager
from controller.errors import UnknownKind
from controller.meta import is_controlled_by
from mappers.appwrapper import by_labels
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.appwrapper.items import Wrapped
from reconcilers.appwrapper.settings import AppWrapperSettings
from reconcilers.jobs.owned import LastStates, owner_uids, watch_owned
from reconcilers.pods import POD

_BY_LABELS, _BY_OWNER = "appwrapper", "appwrapper-uid"


class Children:
    def __init__(self, manager: Manager, settings: AppWrapperSettings, pods: Informer) -> None:
        self._client: Client = manager.client
        self._informers: dict[tuple[str, str], Informer] = {}
        self._last_states = LastStates(_owner_uids)
        pods.add_index(_BY_LABELS, _label_keys)
        for allowed in settings.allowed_kinds:
            informer = watch_owned(manager, allowed.served, pods)
            informer.add_index(_BY_OWNER, _owner_uids)
            informer.subscribe(self._last_states)
            self._informers[allowed.group, allowed.kind] = informer

    @property
    def kinds(self) -> list[Kind]:
        return [informer.kind for informer in self._informers.values()]

    def allows(self, kind: Kind) -> bool:
        return (kind.group, kind.name) in self._informers

    def may_create(self, kind: Kind) -> bool:
        """As far as is known without asking the server."""
        informer = self._informers.get((kind.group, kind.name))
        return informer is not None and not isinstance(informer.problem, UnknownKind)

    async def pods(self, wrapper: AppWrapper) -> list[Json]:
        """Those that carry its name, of whatever attempt."""
        namespace, index = wrapper.metadata.namespace, (_BY_LABELS, str(wrapper.key))
        return await self._client.list(POD, namespace=namespace, index=index)

    async def find(self, wrapper: AppWrapper, item: Wrapped, *, live: bool = False) -> Json | None:
        """Whatever has the item's name, ours or not. The cache holds only what has our label."""
        informer = self._informers.get((item.kind.group, item.kind.name))
        if informer is None:
            return None
        try:
            namespace = wrapper.metadata.namespace
            return await self._client.find(informer.kind, item.name, namespace=namespace, live=live)
        except UnknownKind:  # its objects went with the CRD
            return None

    async def find_ours(self, wrapper: AppWrapper, item: Wrapped) -> Json | None:
        """None only if the server says so: someone may have taken our label off the object."""
        for live in (False, True):
            obj = await self.find(wrapper, item, live=live)
            if obj is not None and is_controlled_by(obj, wrapper):
                return obj
        return None

    def owned(self, wrapper: AppWrapper) -> Iterator[Json]:
        """All that the cache holds of ours, also what an edited spec no longer names."""
        for informer in self._informers.values():
            yield from informer.peek(index=(_BY_OWNER, wrapper.metadata.uid))

    def before_deletion(self, wrapper: AppWrapper, item: Wrapped) -> Json | None:
        """A Job with a TTL of 0 is gone before a reconcile can see it end."""
        return self._last_states.get(wrapper.run, *item.identity)


def _label_keys(pod: Json) -> list[str]:
    return [str(key) for key in by_labels(pod)]


def _owner_uids(obj: Json) -> list[str]:
    return owner_uids(obj, "AppWrapper")
