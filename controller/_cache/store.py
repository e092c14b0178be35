"""Objects as JSON bytes, with indexes.

Bytes take a seventh of the memory of dicts, the garbage collector never walks them, and parsing
them is the cheapest way to give each reader a copy of its own.
"""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple, TypeAlias

from controller._objects.kinds import Key

IndexTerm: TypeAlias = tuple[str, str]
"""The name of an index, and a value."""
ApplierId: TypeAlias = tuple[str, str]
"""A field manager, and the subresource that it applies."""

_UNSEEN_APPLIES = 1000


class CacheEntry(NamedTuple):
    data: bytes
    uid: str
    version: str
    terms: tuple[IndexTerm, ...]
    status_appliers: tuple[str, ...] | None = None
    """The field managers that apply the status, or None if it is also written in another way."""


class IndexedStore:
    def __init__(self) -> None:
        self.entries: dict[Key, CacheEntry] = {}
        self.applied: dict[Key, dict[ApplierId, tuple[bytes, str]]] = {}
        """For each object and applier, the hash of its last apply and the version that resulted."""
        self._by_term: dict[IndexTerm, set[Key]] = {}
        self._by_namespace: dict[str, set[Key]] = {}

    def put(self, key: Key, entry: CacheEntry) -> CacheEntry | None:
        old = self.entries.get(key)
        self.entries[key] = entry
        if old is None:
            self._by_namespace.setdefault(key.namespace, set()).add(key)
        elif old.terms == entry.terms:
            return old
        else:
            self._unindex(key, old)
        for term in entry.terms:
            self._by_term.setdefault(term, set()).add(key)
        return old

    def pop(self, key: Key) -> CacheEntry | None:
        self.applied.pop(key, None)
        old = self.entries.pop(key, None)
        if old is not None:
            self._unindex(key, old)
            self._by_namespace[key.namespace].discard(key)
            if not self._by_namespace[key.namespace]:
                del self._by_namespace[key.namespace]
        return old

    def note_apply(self, key: Key, applier: ApplierId, intent: bytes, version: str) -> None:
        # Applies to objects that are never stored, such as those outside the selector, would pile
        # up.
        if len(self.applied) > len(self.entries) + _UNSEEN_APPLIES:
            self.applied = {each: self.applied[each] for each in self.applied.keys() & self.entries}
        self.applied.setdefault(key, {})[applier] = intent, version

    def drop_some(self, count: int) -> bool:
        """Drop some entries, and return whether any are left. Freeing all at once would block the
        loop.
        """
        for key in list(islice(self.entries, count)):
            self.pop(key)
        return bool(self.entries)

    def keys(self, namespace: str | None, term: IndexTerm | None) -> Iterable[Key]:
        if term is None:
            return self._by_namespace.get(namespace, ()) if namespace else self.entries
        keys = self._by_term.get(term, set())
        return keys & self._by_namespace.get(namespace, set()) if namespace else keys

    def _unindex(self, key: Key, entry: CacheEntry) -> None:
        for term in entry.terms:
            self._by_term[term].discard(key)
            if not self._by_term[term]:
                del self._by_term[term]
