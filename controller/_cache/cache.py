"""All informers of one manager, and reads from them that reflect this process's own writes."""

from collections.abc import Awaitable, Callable, Iterator, Sequence

import anyio

from controller._api import Api
from controller._cache.informer import Informer, Source
from controller._cache.scope import WHOLE, Scope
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
        self._informers: dict[Kind, list[Informer]] = {}
        # Versions of a kind are views of the same objects: a write to one concerns them all.
        self._views: dict[tuple[str, str], list[Informer]] = {}
        self._wired: dict[Kind, Informer] = {}
        """What each bare kind meant when a controller was wired to it. It keeps that meaning."""
        self._launch: Callable[[Informer], None] | None = None

    def __iter__(self) -> Iterator[Informer]:
        return iter([each for of_kind in self._informers.values() for each in of_kind])

    def informer(self, form: AnyKind, scope: Scope, *, optional: bool) -> Informer:
        """The informer for exactly this scope. It is optional only if every caller says so."""
        kind = kind_of(form)
        self.note_model(form)
        of_kind = self._informers.setdefault(kind, [])
        informer = next((each for each in of_kind if each._scope == scope), None)
        if informer is None:
            informer = Informer(kind, scope, optional=optional)
            informer._on_health = self._on_health
            of_kind.append(informer)
            self._views.setdefault((kind.group, kind.name), []).append(informer)
            if self._launch:
                self._launch(informer)
        informer._optional &= optional
        return informer

    def for_wiring(self, source: Source, *, optional: bool) -> Informer:
        """The informer that a controller gets. A kind that has none yet gets a whole one."""
        if isinstance(source, Informer):
            return self.serving(source)
        kind = kind_of(source)
        scope = self._default(kind)._scope if kind in self._informers else WHOLE
        informer = self._wired[kind] = self.informer(source, scope, optional=optional)
        return informer

    def note_model(self, form: AnyKind) -> None:
        if not isinstance(form, Kind) and form not in self.models:
            self.models.append(form)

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

    def serving(self, source: Kind | Informer) -> Informer:
        """The informer that answers a cached read."""
        if isinstance(source, Informer):
            if source not in self._informers.get(source.kind, ()):
                raise ValueError(
                    f"this informer of {source.kind} belongs to another manager or cluster: "
                    "use it with the client of the one whose `watch` returned it"
                )
            return source
        if informer := self._wired.get(source):
            return informer
        if source in self._informers:
            return self._default(source)
        for view in self._views.get((source.group, source.name), ()):
            served = view._endpoint.kind if view._endpoint else None
            if source.version == ANY_VERSION or served == source:
                return self._default(view.kind)
        raise NotWatched(
            f"{source} is not in the cache: name it in a controller's owns or watches, "
            "call manager.watch, or read it with live=True"
        )

    def _default(self, kind: Kind) -> Informer:
        """What a bare kind means: its only informer, or else the one that has no options."""
        of_kind = self._informers[kind]
        if informer := of_kind[0] if len(of_kind) == 1 else self._wired.get(kind):
            return informer
        for informer in of_kind:
            if informer._scope == WHOLE:
                return informer
        scopes = "; ".join(str(each._scope) for each in of_kind)
        raise NotWatched(
            f"{kind} has {len(of_kind)} informers ({scopes}), and none of them is the whole "
            "kind: pass the informer that `watch` returned in place of the kind"
        )

    def holding(self, kind: Kind, key: Key) -> Sequence[Informer]:
        """The synced informers that have this object, if it exists and their selectors match."""
        of_kind = self._informers.get(kind, ())
        return [each for each in of_kind if each._endpoint and each._covers(key.namespace)]

    def entry_at(self, kind: Kind, key: Key, version: str) -> Entry | None:
        """The object at exactly this version, from an informer that keeps all of it if any does."""
        found = None
        for informer in self.holding(kind, key):
            if (entry := informer._observe(key)[1]) and entry.version == version:
                if not informer._scope.is_partial:
                    return entry
                found = entry
        return found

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
