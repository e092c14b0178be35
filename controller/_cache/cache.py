"""All informers of one manager, and reads from them that reflect this process's own writes."""

from collections.abc import Awaitable, Callable, Iterator, Sequence

import anyio

from controller._api.discovery import Endpoint
from controller._api.server import Api
from controller._cache.informer import Informer, KindOrInformer
from controller._cache.namespaces import NAMESPACE, Namespaces, SelectedNamespaces
from controller._cache.scope import WHOLE, CacheScope
from controller._cache.shared_informer import CacheHooks, SharedInformer
from controller._cache.store import CacheEntry, IndexTerm
from controller._objects.identity import identify, version_of
from controller._objects.kinds import ANY_VERSION, Json, Key, Kind
from controller._objects.models import AnyKind, Resource, kind_of
from controller._objects.selectors import Selector
from controller.errors import NotWatched, StartupError, UnknownKind

Spawn = Callable[[Callable[[], Awaitable[None]]], None]


class Cache:
    def __init__(self, api: Api) -> None:
        self.hooks = CacheHooks()
        self._api = api
        self.models: list[type[Resource]] = []
        """The models that were passed to `watch` or to a controller. `manifests` checks them."""
        self._informers: dict[Kind, list[SharedInformer]] = {}
        # All API versions of a kind serve the same objects, so a write affects each of them.
        self._all_versions: dict[tuple[str, str], list[SharedInformer]] = {}
        self._wired: dict[Kind, SharedInformer] = {}
        """The informer of each kind that a controller named. Reads of the kind keep using it."""
        self._read_from: dict[Kind, SharedInformer] = {}
        """The results of `_default`, so that a read costs one look-up."""
        self._private: list[SharedInformer] = []
        """The cache's own informers. They never change which informer a kind means."""
        self._launch: Callable[[SharedInformer], None] | None = None

    def __iter__(self) -> Iterator[SharedInformer]:
        return iter([each for some in (self._private, *self._informers.values()) for each in some])

    def informer(self, form: AnyKind, scope: CacheScope, *, optional: bool) -> SharedInformer:
        """The informer for exactly this scope. It is optional only if every caller says so."""
        kind = kind_of(form)
        self.note_model(form)
        of_kind = self._informers.setdefault(kind, [])
        informer = next((each for each in of_kind if each.scope == scope), None)
        if informer is None:
            informer = SharedInformer(kind, scope, self.hooks, optional=optional)
            of_kind.append(informer)
            self._read_from.pop(kind, None)
            self._all_versions.setdefault((kind.group, kind.name), []).append(informer)
            if self._launch:
                self._launch(informer)
        informer.optional &= optional
        return informer

    def informer_for_controller(self, source: KindOrInformer, *, optional: bool) -> SharedInformer:
        """The informer that a controller gets. A kind that has none yet gets a whole one."""
        if isinstance(source, Informer):
            return self.informer_for_read(source)
        kind = kind_of(source)
        scope = self._default(kind).scope if kind in self._informers else WHOLE
        informer = self._wired[kind] = self.informer(source, scope, optional=optional)
        return informer

    def note_model(self, form: AnyKind) -> None:
        if not isinstance(form, Kind) and form not in self.models:
            self.models.append(form)

    def select_namespaces(self, selector: Selector) -> SelectedNamespaces:
        """Follow the namespaces that match. Call it before `start`, and pass the result to that."""
        scope = CacheScope(namespaces=(), labels=selector, metadata_only=True)
        informer = SharedInformer(NAMESPACE, scope, self.hooks, optional=False)
        self._private.append(informer)
        selected = SelectedNamespaces(selector, informer.settled)
        informer.subscribe(selected.handle)
        return selected

    def start(self, spawn: Spawn, namespaces: Namespaces, idle_timeout: float) -> None:
        def launch(informer: SharedInformer) -> None:
            informer.default_to(namespaces)
            spawn(lambda: informer.run(self._api, idle_timeout))

        self._launch = launch
        for informer in self:
            launch(informer)

    @property
    def synced(self) -> bool:
        return self._launch is not None and all(i.settled.is_set() for i in self)

    @property
    def is_current(self) -> bool:
        """Whether every required watch works. A removed CRD has no events to miss, so it passes."""
        problems = (informer.outage for informer in self if not informer.optional)
        return all(each is None or isinstance(each, UnknownKind) for each in problems)

    async def catch_up(self, timeout: float) -> bool:
        """Wait until the cache has every change up to now. Returns whether the required kinds do.

        An optional kind must not keep a standby from leading, just as it does not hold up a start.
        """
        requests = [(done, each.optional) for each in self for done in each.catch_up()]
        with anyio.move_on_after(timeout):
            for done, _ in requests:
                await done.wait()
        return all(optional or done.is_set() for done, optional in requests)

    async def wait_synced(self, timeout: float) -> None:
        with anyio.move_on_after(timeout):
            for informer in self:
                await informer.settled.wait()
            return
        causes = (
            f"{informer.kind}: {informer.outage or 'the first list is still loading'}"
            for informer in self
            if not informer.settled.is_set()
        )
        raise StartupError(f"the cache did not fill within {timeout:g} s. {'; '.join(causes)}")

    # Reading

    def informer_for_read(self, source: Kind | Informer) -> SharedInformer:
        """The informer that answers a cached read."""
        if isinstance(source, Informer):
            for each in self._informers.get(source.kind, ()):
                if each is source:
                    return each
            raise ValueError(
                f"this informer of {source.kind} belongs to another manager or cluster: "
                "use it with the manager or cluster whose `watch` returned it"
            )
        if informer := self._read_from.get(source):
            return informer
        if source in self._informers:
            informer = self._read_from[source] = self._default(source)
            return informer
        for view in self._all_versions.get((source.group, source.name), ()):
            served = view.endpoint.kind if view.endpoint else None
            if source.version == ANY_VERSION or served == source:
                return self._default(view.kind)
        raise NotWatched(
            f"{source} is not in the cache: name it in a controller's owns or watches, "
            "call manager.watch, or read it with live=True"
        )

    def _default(self, kind: Kind) -> SharedInformer:
        """The informer to use for a kind alone: its only one, or else the one with no options."""
        of_kind = self._informers[kind]
        if informer := of_kind[0] if len(of_kind) == 1 else self._wired.get(kind):
            return informer
        for informer in of_kind:
            if informer.scope == WHOLE:
                return informer
        scopes = "; ".join(str(each.scope) for each in of_kind)
        raise NotWatched(
            f"{kind} has {len(of_kind)} informers ({scopes}), and none of them is the whole "
            "kind: pass the informer that `watch` returned in place of the kind"
        )

    def informers_covering(self, kind: Kind, key: Key) -> Sequence[SharedInformer]:
        """The synced informers of this kind that watch the key's namespace."""
        of_kind = self._informers.get(kind, ())
        return [each for each in of_kind if each.has_listed(key.namespace)]

    def entry_at(self, kind: Kind, key: Key, version: str) -> CacheEntry | None:
        """The object at exactly this version, from an informer that keeps all of it if any does."""
        found = None
        for informer in self.informers_covering(kind, key):
            if (entry := informer.observe(key)[1]) and entry.version == version:
                if not informer.scope.is_partial:
                    return entry
                found = entry
        return found

    async def get(self, informer: SharedInformer, key: Key) -> bytes | None:
        await informer.namespaces_known()
        is_current = informer.has_listed(key.namespace) and not await informer.barrier.overdue(
            [key]
        )
        # The namespace may have left during the wait, and its objects must not look deleted.
        if is_current and informer.has_listed(key.namespace):
            entry = informer.observe(key)[1]
            return entry and entry.data
        informer.require_namespace(key.namespace)
        endpoint = informer.endpoint or await self._api.discovery.resolve(informer.kind)
        entry = await self._fetch(informer, endpoint, key)
        return entry and entry.data

    async def list(
        self, informer: SharedInformer, namespace: str | None, term: IndexTerm | None
    ) -> dict[Key, bytes]:
        await informer.namespaces_known()
        if (endpoint := informer.endpoint) is None:
            endpoint = await self._api.discovery.resolve(informer.kind)
            namespace = namespace if endpoint.namespaced else None
            informer.require_index(term)
            informer.require_namespace(namespace or "")
            everywhere = informer.namespaces if endpoint.namespaced else [""]
            parts = [namespace] if namespace else everywhere
            return await self._list_live(informer, endpoint, parts, term)
        namespace = namespace if endpoint.namespaced else None
        # Only the keys whose writes the watch has not delivered are read from the server.
        late = await informer.barrier.overdue(informer.barrier.pending(namespace))
        fetched = {key: await self._fetch(informer, endpoint, key) for key in late}
        found = informer.select(namespace, term)
        for key, entry in fetched.items():
            found.pop(key, None)
            if entry and (term is None or term in entry.terms):
                found[key] = entry.data
        if unlisted := informer.unlisted(namespace):
            found |= await self._list_live(informer, endpoint, unlisted, term)
        return found

    async def _fetch(
        self, informer: SharedInformer, endpoint: Endpoint, key: Key
    ) -> CacheEntry | None:
        """Ask the server, and give the answer that an up-to-date store would."""
        barrier, mark = informer.barrier, informer.barrier.write_serial(key)
        obj = await self._api.find(endpoint, key)
        entry = None
        if obj is not None and informer.scope.selects(obj):
            if informer.scope.metadata_only:
                obj = {name: obj[name] for name in ("apiVersion", "kind", "metadata")}
            entry = informer.prepare(obj)[0]
        if barrier.write_serial(key) == mark:
            if entry:
                barrier.note_live_read(key, version=entry.version)
            else:
                barrier.note_live_read(key, gone=_stored_uid(informer, key))
        return entry

    async def _list_live(
        self,
        informer: SharedInformer,
        endpoint: Endpoint,
        namespaces: Sequence[str],
        term: IndexTerm | None,
    ) -> dict[Key, bytes]:
        scope, found = informer.scope, {}
        for part in namespaces:
            items = await self._api.items(
                endpoint, part, scope.selectors(), metadata_only=scope.metadata_only
            )
            for item in items:
                key, entry = Key.of(item), informer.prepare(item)[0]
                if term is None or term in entry.terms:
                    found[key] = entry.data
        return found

    # Outcomes of writes, which the client reports

    def note_write(self, kind: Kind, obj: Json) -> None:
        """Note a successful write. `obj` is the object that the server answered with."""
        who, version = identify(obj), version_of(obj)
        for informer in self._affected_by_write(kind, who.key):
            if is_gone(obj) or not informer.scope.selects(obj):
                informer.barrier.expect(who.key, gone=who.uid, since=version)
            else:
                informer.barrier.expect(who.key, version=version, outcome_unknown=not version)

    def note_delete(self, kind: Kind, key: Key, uid: str, since: str) -> None:
        """Note that an object is gone. It existed at `since`. That and `uid` may be empty."""
        for informer in self._affected_by_write(kind, key):
            informer.barrier.expect(key, gone=uid or _stored_uid(informer, key), since=since)

    def invalidate(self, kind: Kind, key: Key) -> None:
        """The cached object may be stale, so the next read of it must ask the server."""
        for informer in self._affected_by_write(kind, key):
            informer.barrier.expect(key, outcome_unknown=True)

    def _affected_by_write(self, kind: Kind, key: Key) -> Sequence[SharedInformer]:
        views = self._all_versions.get((kind.group, kind.name), ()) if key.name else ()
        return [informer for informer in views if informer.covers(key.namespace)]


def is_gone(obj: Json) -> bool:
    """Whether this answer to a write is the last state of an object that the write removed."""
    metadata = obj["metadata"]
    return "deletionTimestamp" in metadata and not (
        metadata.get("finalizers")
        or metadata.get("deletionGracePeriodSeconds")
        or (obj.get("kind") == "Namespace" and obj.get("spec", {}).get("finalizers"))
    )


def _stored_uid(informer: SharedInformer, key: Key) -> str:
    entry = informer.observe(key)[1]
    return entry.uid if entry else ""
