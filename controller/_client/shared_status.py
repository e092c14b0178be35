"""Narrows a status to what its writer means, so that others' parts are safe. All of it is pure.

A reconciler often copies the status that it read and changes one part. Applied as it stands, that
would claim the other parts too, and put back their old values if the copy is out of date.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from controller._objects.kinds import Json
from controller._objects.managed_fields import FieldSet, has_keys, is_conditions, keyed_items, union

_ABSENT: Any = object()


class WouldEraseConditions(Exception):
    """A status would remove other writers' conditions. The argument lists their types."""


class StatusField(NamedTuple):
    """One field of a status: its value as sent, read and stored, and who manages it."""

    sent: Any
    given: Any
    """The value as sent, but absent if it is a default that the writer never touched."""
    read: Any
    stored: Any
    ours: FieldSet | None
    theirs: FieldSet | None
    once_ours: FieldSet | None
    """What this writer managed before its earlier applies. If that is gone, it removed it itself.
    """

    def child(self, name: str) -> "StatusField":
        sent, given, read, stored = (
            each.get(name, _ABSENT) if isinstance(each, dict) else _ABSENT for each in self[:4]
        )
        ours, theirs, once_ours = ((each or {}).get(f"f:{name}") for each in self[4:])
        return StatusField(sent, given, read, stored, ours, theirs, once_ours)


@dataclass(frozen=True)
class StatusNarrowing:
    others_may_have_removed: bool
    """Whether another writer may have removed fields since the read."""

    def of(self, place: StatusField) -> Any:
        """The value to send for this field."""
        sent, ours, theirs = place.sent, place.ours, place.theirs
        if isinstance(sent, dict) and sent and theirs != {}:
            kept = {name: self.of(place.child(name)) for name in sent}
            return {name: value for name, value in kept.items() if value is not _ABSENT} or _ABSENT
        if isinstance(sent, list) and any(keyed_items(union(filter(None, place[4:])))):
            return [item for item in sent if self._keeps_item(item, place)]
        is_copy = sent == place.read
        if is_copy and place.stored is _ABSENT and self._was_theirs(place):
            return _ABSENT
        if (is_copy or place.given is _ABSENT) and ours is None and theirs is not None:
            return _ABSENT
        if is_conditions(sent):
            return self._atomic_conditions(place)
        return sent

    def _keeps_item(self, item: Any, place: StatusField) -> bool:
        if not (isinstance(place.read, list) and item in place.read):
            return True
        ours, theirs, once_ours = (
            any(has_keys(item, keys) for keys in keyed_items(fields or {})) for fields in place[4:]
        )
        if ours or theirs:
            return ours
        is_stored = isinstance(place.stored, list) and item in place.stored
        return is_stored or once_ours or not self.others_may_have_removed

    def _was_theirs(self, place: StatusField) -> bool:
        return self.others_may_have_removed and place.once_ours is None

    def _atomic_conditions(self, place: StatusField) -> list[Json]:
        """The server replaces such a list as a whole, so the merge by type is done here."""
        sent, read, stored = (
            {item["type"]: item for item in each} if is_conditions(each) else {}
            for each in (place.sent, place.read, place.stored)
        )
        copied = [name for name, item in sent.items() if item == read.get(name)]
        erased = [name for name in stored if name in read and name not in sent]
        if erased and place.ours is None and place.theirs is not None and not copied:
            raise WouldEraseConditions(erased)
        if place.theirs is not None or self._was_theirs(place):
            sent |= {name: stored.get(name) for name in copied}
        unseen = {name: item for name, item in stored.items() if name not in read}
        return [item for item in (sent | unseen | sent).values() if item]


def narrow(status: StatusField, *, others_may_have_removed: bool) -> Json:
    narrowed = StatusNarrowing(others_may_have_removed).of(status)
    return {} if narrowed is _ABSENT else narrowed
