"""Finds an AppWrapper's objects and pods in the cache."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from controller import Informer, Json, Key, Kind, Manager, Watch
from controller.errors import UnknownKind
from controller.meta import controller_of, is_controlled_by
from controller.predicates import not_
from mappers.appwrapper import by_labels, to_appwrapper
from mappers.labels import APPWRAPPER, HUB, RUN, labels_of, same_owner
from reconcilers.admission import VOLUME_CLAIM
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.api.codes import WrapperState, WrapperStep
from reconcilers.appwrapper.items import Wrapped
from reconcilers.appwrapper.settings import AppWrapperSettings
from reconcilers.disruptions import disruption_of
from reconcilers.jobs.kubelet_errors import KubeletErrors
from reconcilers.jobs.lost_pods import LostPods
from reconcilers.jobs.outcomes import OutcomeFinalizer
from reconcilers.jobs.owned import LastStates, find_owned, owner_uids, watch_owned
from reconcilers.pods import is_binding_only, name_of

_BY_LABELS, _BY_OWNER = "appwrapper", "appwrapper-uid"


class Children:
    def __init__(self, manager: Manager, settings: AppWrapperSettings, pods: Informer) -> None:
        self._client, self._pods = manager.client, pods
        self.allows = settings.allows
        self._informers: dict[tuple[str, str], Informer] = {}
        self._last_states = LastStates(_owner_uids)
        self.lost_pods = LostPods(disruption_of)
        pods.subscribe(self.lost_pods)
        self.kubelet_errors = KubeletErrors()
        self.kubelet_errors.follow_events(manager)
        pods.add_index(_BY_LABELS, _label_keys)
        for allowed in settings.allowed_kinds:
            informer = watch_owned(manager, allowed.served, pods)
            informer.add_index(_BY_OWNER, _owner_uids)
            informer.subscribe(self._last_states)
            self._informers[allowed.group, allowed.kind] = informer
        OutcomeFinalizer(manager, AppWrapper, APPWRAPPER, self._informers.values(), _awaits_outcome)

    def watches(self) -> list[Watch]:
        others = (each for each in self._informers.values() if each is not self._pods)
        pods = Watch(self._pods, to_appwrapper, when=[not_(is_binding_only)])
        return [pods, *(Watch(informer, to_appwrapper) for informer in others)]

    async def pods(self, wrapper: AppWrapper) -> list[Json]:
        """Those that carry its name, of whatever attempt."""
        namespace, index = wrapper.metadata.namespace, (_BY_LABELS, str(wrapper.key))
        return await self._client.list(self._pods, namespace=namespace, index=index)

    async def find(self, wrapper: AppWrapper, item: Wrapped, *, live: bool = False) -> Json | None:
        """Whatever has the item's name, ours or not. The cache holds only what has our label."""
        with suppress(UnknownKind):  # its objects went with the CRD
            if informer := self._informer(item.kind):
                namespace = wrapper.metadata.namespace
                return await self._client.find(informer, item.name, namespace=namespace, live=live)
        return None

    async def find_ours(self, wrapper: AppWrapper, item: Wrapped) -> Json | None:
        if (informer := self._informer(item.kind)) is None:
            return None
        key, is_ours = Key(wrapper.key.namespace, item.name), partial(belongs_to, wrapper=wrapper)
        return await find_owned(self._client, informer, key, is_ours)

    def owned(self, wrapper: AppWrapper) -> Iterator[Json]:
        """All that the cache holds of ours, also what an edited spec no longer names."""
        for informer in self._informers.values():
            yield from informer.peek(index=(_BY_OWNER, wrapper.metadata.uid))

    def before_deletion(self, wrapper: AppWrapper, item: Wrapped) -> Json | None:
        return self._last_states.get(wrapper.run, *item.identity)

    def _informer(self, kind: Kind) -> Informer | None:
        return self._informers.get((kind.group, kind.name))


def belongs_to(obj: Json, wrapper: AppWrapper) -> bool:
    """On a spoke a volume claim has no owner, since it must outlive the copy of one attempt."""
    is_on_spoke = HUB in wrapper.metadata.labels
    if is_on_spoke and obj["kind"] == VOLUME_CLAIM.name and not controller_of(obj):
        return same_owner(labels_of(obj).get(RUN, ""), wrapper.run)
    return is_controlled_by(obj, wrapper)


def _awaits_outcome(wrapper: AppWrapper, obj: Json) -> bool:
    state, step = wrapper.position
    has_objects = step in (WrapperStep.CREATING, WrapperStep.CREATED)
    is_judged = state == WrapperState.RUNNING and has_objects
    is_current = labels_of(obj).get(RUN, wrapper.run) == wrapper.run
    return is_judged and is_current and (obj["kind"], name_of(obj)) not in wrapper.endings


def _label_keys(pod: Json) -> list[str]:
    return [str(key) for key in by_labels(pod)]


def _owner_uids(obj: Json) -> list[str]:
    return owner_uids(obj, "AppWrapper")
