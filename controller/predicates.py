"""Filters for events: `when=[generation_changed]`. Any function from `Event` to bool will do.

They filter events only. The cache still holds every object, and requeues bypass them.
"""

from collections.abc import Mapping

from controller._cache import Event
from controller._objects.selectors import Selector
from controller._reconcile.watches import Predicate

__all__ = [
    "all_of",
    "annotations_changed",
    "any_of",
    "generation_changed",
    "has_labels",
    "labels_changed",
    "not_",
    "resource_version_changed",
]


def _changed(event: Event, field: str) -> bool:
    if event.old is None or event.new is None:
        return True
    return (event.old["metadata"].get(field) or None) != (event.new["metadata"].get(field) or None)


def generation_changed(event: Event) -> bool:
    """Hides edits of status and metadata, and every update of a kind with no generation."""
    return _changed(event, "generation")


def resource_version_changed(event: Event) -> bool:
    """Hides resyncs."""
    return _changed(event, "resourceVersion")


def labels_changed(event: Event) -> bool:
    """Hides updates that leave the labels as they were."""
    return _changed(event, "labels")


def annotations_changed(event: Event) -> bool:
    """Hides updates that leave the annotations as they were."""
    return _changed(event, "annotations")


def has_labels(selector: Selector | str | Mapping[str, str]) -> Predicate:
    """Passes if the old or the new object matches, so that losing a label is noticed."""
    matches = Selector.of(selector).matches
    return lambda event: any(matches(s["metadata"].get("labels") or {}) for s in event.states)


def all_of(*predicates: Predicate) -> Predicate:
    """Passes if each of them does, or if there are none."""
    return lambda event: all(predicate(event) for predicate in predicates)


def any_of(*predicates: Predicate) -> Predicate:
    """Passes if at least one of them does."""
    return lambda event: any(predicate(event) for predicate in predicates)


def not_(predicate: Predicate) -> Predicate:
    """Passes what `predicate` hides, and hides what it passes, creates and deletes included."""
    return lambda event: not predicate(event)
