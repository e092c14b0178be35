"""Spares a reconciler the applies that could change nothing.

Each write runs the reconciler again, which then applies the same once more. If the object is still
as our last apply left it, the cache can answer. The cache may be behind, so this is done only for
objects whose every change runs this key again: the reconciled one, and those that it owns.
"""

from collections.abc import Mapping
from typing import NamedTuple

from controller._cache import SharedInformer
from controller._objects.identity import ObjectIdentity
from controller._objects.kinds import Key, Kind


class UnfilteredWatches(NamedTuple):
    """The kinds that a controller watches with no predicate."""

    primary: Kind
    own: SharedInformer | None
    owned: Mapping[Kind, SharedInformer]

    def informer(
        self, reconciled: Key, kind: Kind, key: Key, owner: ObjectIdentity | None
    ) -> SharedInformer | None:
        """The informer of an object, if every change to the object reconciles this key again."""
        if (kind, key) == (self.primary, reconciled):
            return self.own
        if owner and (Kind(owner.api_version, owner.kind), owner.key) == (self.primary, reconciled):
            return self.owned.get(kind)
        return None
