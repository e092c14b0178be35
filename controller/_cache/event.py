"""The event that an informer passes to its handlers."""

from typing import Literal

import orjson

from controller._objects.kinds import Json, Key


class Event:
    """A change to one cached object.

    `old` is None for a create and `new` for a delete. Both are decoded on first use and shared by
    all handlers: do not change them.
    """

    __slots__ = ("_new", "_old", "_states", "final_state_unknown", "key", "replayed", "unwatched")

    def __init__(
        self,
        key: Key,
        old: Json | bytes | None,
        new: Json | bytes | None,
        *,
        replayed: bool = False,
        final_state_unknown: bool = False,
        unwatched: bool = False,
    ) -> None:
        self.key = key
        self._old = old
        self._new = new
        self._states: list[Json] | None = None
        self.replayed = replayed
        """True if nothing has changed: the event comes from the first list, a relist or a resync.
        """
        self.final_state_unknown = final_state_unknown
        """True for a delete that a relist revealed. The object may have changed after `old`."""
        self.unwatched = unwatched
        """True for a delete that only means that the namespace is no longer selected. The object
        may still exist.
        """

    @property
    def type(self) -> Literal["create", "update", "delete"]:
        return "create" if self._old is None else "delete" if self._new is None else "update"

    @property
    def old(self) -> Json | None:
        old = self._old = orjson.loads(self._old) if isinstance(self._old, bytes) else self._old
        return old

    @property
    def new(self) -> Json | None:
        new = self._new = orjson.loads(self._new) if isinstance(self._new, bytes) else self._new
        return new

    @property
    def states(self) -> list[Json]:
        """Whichever of `old` and `new` exist."""
        if self._states is None:
            self._states = [state for state in (self.old, self.new) if state is not None]
        return self._states

    def __repr__(self) -> str:
        return f"<Event {self.type} {self.key}>"
