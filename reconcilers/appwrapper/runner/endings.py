"""Whether an item has ended, and how. Pure.

An ending is recorded in status and then stands, whatever becomes of the object.
"""

from controller import Json
from reconcilers.api.appwrapper import EndedItem, Ending
from reconcilers.appwrapper.draft import LONGEST_REASON
from reconcilers.appwrapper.items import Wrapped
from reconcilers.jobs.owned import state_before_deletion
from reconcilers.pods import is_terminating
from reconcilers.workloads import Outcome, true_conditions, workload_of

_SUCCESS_KEYS = frozenset({"complete", "succeeded"})
_INT32 = 2**31 - 1


def ending_of(item: Wrapped, obj: Json | None, before_deletion: Json | None) -> EndedItem | None:
    """`obj` is None if it is gone."""

    def ended(outcome: Ending, reason: str | None = None, pods: int | None = None) -> EndedItem:
        reason = reason and reason[:LONGEST_REASON]
        return EndedItem(
            kind=item.kind.name, name=item.name, outcome=outcome, reason=reason, pods=pods
        )

    deleted = obj is None or is_terminating(obj)
    if state := state_before_deletion(obj, before_deletion):
        workload = workload_of(item.template)
        verdict = workload.verdict(state) if workload and workload.verdict else None
        if verdict and verdict.outcome is Outcome.FAILED:
            return ended(Ending.FAILED, verdict.cause)
        if verdict is None and _keys_hold(item, state):
            return ended(Ending.SUCCEEDED, pods=_pods(item))
        if verdict and verdict.outcome is Outcome.SUCCEEDED and _accepts_success(item, state):
            return ended(Ending.SUCCEEDED, pods=_pods(item))
    if not deleted:
        return None
    if obj or before_deletion:
        return ended(Ending.DELETED, f"{item} was deleted by someone else")
    unseen = "while the manager was down, or was added to the spec after the dispatch"
    return ended(Ending.DELETED, f"{item} was deleted {unseen}")


def _keys_hold(item: Wrapped, obj: Json) -> bool:
    return any(key in type.lower() for type in true_conditions(obj) for key in item.completion_keys)


def _accepts_success(item: Wrapped, obj: Json) -> bool:
    keys = item.completion_keys
    return not keys or not _SUCCESS_KEYS.isdisjoint(keys) or _keys_hold(item, obj)


def _pods(item: Wrapped) -> int:
    """How many it took to succeed, by its template."""
    sets = item.readable_pod_sets()
    total = sum(each.count if each.completions is None else each.completions for each in sets)
    return min(total, _INT32)
