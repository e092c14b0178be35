"""All informers of one manager, and reads from them that reflect this process's own writes."""

from collections.abc import Awaitable, Callable, Iterator, Sequence

import anyio

from controller._api import Api
from controller._cache.informer import Informer
from controller._cache.scope import Scope
from controller._cache.store import Entry, Term
from controller._discovery import Endpoint
from controller._identity import identify, version_of
from controller._kinds import ANY_VERSION, Json, Key, Kind
from controller._models import AnyKind, Resource, kind_of
from controller.errors import NotWatched, StartupError, UnknownKind

Spawn = Callable[[Callable[[], Awaitable[None]]], None]


class Cache:
    def __init__(self, api: Api, on_health: Callable[[], None] = lambda: None) -> None:
        self._on_health = on_health
        self._api = api
        self.models: list[type[Resource]] = []
        """Those that were named when a kind was watched."""
        self._informers: dict[Kind, Informer] = {}
        # Versions of a kind are views of the same objects: a write to one concerns them all.
        self._views: dict[tuple[str, str], list[Informer]] = {}
        self._launch: Callable[[Informer], None] | None = None

    def __iter__(self) -> Iterator[Informer]:
        return iter(tuple(self._informers.values()))

    def informer(self, form: AnyKind, *, optional: bool, scope: Scope | None = None) -> Informer:
        """The informer for a kind. It is optional only if everyone who wants it says so."""
        kind = kind_of(form)
        if not isinstance(form, Kind) and form not in self.models:
            self.models.append(form)
        informer = self._informers.get(kind)
        if informer is None:
            informer = self._informers[kind] = Informer(kind, optional=optional)
            informer._on_health = self._on_health
            self._views.setdefault((kind.group, kind.name), []).append(informer)
            if self._launch:
                self._launch(informer)
        informer._optional &= optional
        if scope is not None and scope != informer._scope:
            if informer._scope != Scope() or informer._partitions:
                raise ValueError(
                    f"{kind} is already watched with other options: "
                    "all controllers share its cache, so give them once, before the start"
                )
            informer._scope = scope
        return informer

    def start(self, spawn: Spawn, namespaces: Sequence[str], idle_timeout: float) -> None:
        def launch(informer: Informer) -> None:
            informer._manager_namespaces = namespaces
            spawn(lambda: informer._run(self._api, idle_timeout))

        self._launch = launch
        for informer in self:
            launch(informer)

    @property
    def synced(self) -> bool:
        return self._launch is not None and all(i._settled.is_set() for i in self)

    @property
    def is_current(self) -> bool:
        """No required watch is broken. A kind that has been removed has nothing to miss."""
        problems = (informer.problem for informer in self if not informer._optional)
        return all(each is None or isinstance(each, UnknownKind) for each in problems)

    async def wait_synced(self, timeout: float) -> None:
        with anyio.move_on_after(timeout):
            for informer in self:
                await informer._settled.wait()
            return
        causes = (
            f"{informer.kind}: {informer.problem or 'the first list is still loading'}"
            for informer in self
            if not informer._settled.is_set()
        )
        raise StartupError(f"the cache did not fill within {timeout:g} s. {'; '.join(causes)}")

    # Reading

    def serving(self, kind: Kind) -> Informer:
        informer = self._informers.get(kind)
        if informer is not None:
            return informer
        for view in self._views.get((kind.group, kind.name), ()):
            served = view._endpoint.kind if view._endpoint else None
            if kind.version == ANY_VERSION or served == kind:
                return view
        raise NotWatched(
            f"{kind} is not in the cache: name it in a controller's owns or watches, "
            "call manager.watch, or read it with live=True"
        )

    def holding(self, kind: Kind, key: Key) -> Informer | None:
        """The informer that has this object if it exists and is selected, once that has filled."""
        informer = self._informers.get(kind)
        return (
            informer
            if informer and informer._endpoint and informer._covers(key.namespace)
            else None
        )

    async def get(self, informer: Informer, key: Key) -> bytes | None:
        informer._require(key.namespace)
        endpoint = informer._endpoint
        if endpoint is None:
            endpoint = await self._api.discovery.resolve(informer.kind)
        elif not await informer._barrier.overdue([key]):
            entry = informer._observe(key)[1]
            return entry and entry.data
        entry = await self._fetch(informer, endpoint, key)
        return entry and entry.data

    async def list(
        self, informer: Informer, namespace: str | None, term: Term | None
    ) -> dict[Key, bytes]:
        endpoint = informer._endpoint
        if endpoint is None:
            return await self._list_live(informer, namespace, term)
        namespace = namespace if endpoint.namespaced else None
        # Only the keys that are late are read live, so the cost does not grow with the kind.
        late = await informer._barrier.overdue(informer._barrier.pending(namespace))
        fetched = {key: await self._fetch(informer, endpoint, key) for key in late}
        found = informer._select(namespace, term)
        for key, entry in fetched.items():
            found.pop(key, None)
            if entry and (term is None or term in entry.terms):
                found[key] = entry.data
        return found

    async def _fetch(self, informer: Informer, endpoint: Endpoint, key: Key) -> Entry | None:
        """Ask the server, and give the answer that an up-to-date store would."""
        barrier, mark = informer._barrier, informer._barrier.mark(key)
        obj = await self._api.find(endpoint, key)
        entry = None
        if obj is not None and informer._scope.selects(obj):
            if informer._scope.metadata_only:
                obj = {name: obj[name] for name in ("apiVersion", "kind", "metadata")}
            entry = informer._prepare(obj)[0]
        if barrier.mark(key) == mark:
            if entry:
                barrier.learn(key, version=entry.version)
            else:
                barrier.learn(key, gone=_stored_uid(informer, key))
        return entry

    async def _list_live(
        self, informer: Informer, namespace: str | None, term: Term | None
    ) -> dict[Key, bytes]:
        endpoint, scope = await self._api.discovery.resolve(informer.kind), informer._scope
        namespace = namespace if endpoint.namespaced else None
        informer._select(namespace, term)  # refuses what the store would refuse
        everywhere = informer._namespaces if endpoint.namespaced else ()
        found = {}
        for part in [namespace] if namespace else everywhere or [""]:
            items = await self._api.items(
                endpoint, part, scope.selectors(), metadata_only=scope.metadata_only
            )
            for item in items:
                key, entry = Key.of(item), informer._prepare(item)[0]
                if term is None or term in entry.terms:
                    found[key] = entry.data
        return found

    # Hearing of writes

    def wrote(self, kind: Kind, obj: Json) -> None:
        """A write succeeded, and `obj` is the object that the server answered with."""
        who, version = identify(obj), version_of(obj)
        for informer in self._concerned(kind, who.key):
            if is_gone(obj) or not informer._scope.selects(obj):
                informer._barrier.expect(who.key, gone=who.uid, since=version)
            else:
                informer._barrier.expect(who.key, version=version, unsure=not version)

    def removed(self, kind: Kind, key: Key, uid: str, since: str) -> None:
        """The object is gone. It existed at version `since`; that and `uid` may be empty."""
        for informer in self._concerned(kind, key):
            informer._barrier.expect(key, gone=uid or _stored_uid(informer, key), since=since)

    def invalidate(self, kind: Kind, key: Key) -> None:
        """The object may differ from our copy in a way that we cannot name."""
        for informer in self._concerned(kind, key):
            informer._barrier.expect(key, unsure=True)

    def _concerned(self, kind: Kind, key: Key) -> Sequence[Informer]:
        views = self._views.get((kind.group, kind.name), ()) if key.name else ()
        return [informer for informer in views if informer._covers(key.namespace)]


def is_gone(obj: Json) -> bool:
    """Whether this answer to a write is the last state of an object that the write removed."""
    metadata = obj["metadata"]
    return "deletionTimestamp" in metadata and not (
        metadata.get("finalizers")
        or metadata.get("deletionGracePeriodSeconds")
        or (obj.get("kind") == "Namespace" and obj.get("spec", {}).get("finalizers"))
    )


def _stored_uid(informer: Informer, key: Key) -> str:
    entry = informer._observe(key)[1]
    return entry.uid if entry else ""
