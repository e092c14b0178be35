"""Which objects and pods an attempt's teardown covers, and what status says while it lasts."""

from collections.abc import Iterable

from controller import Json
from controller.meta import controller_of
from mappers.labels import APPWRAPPER_NAMESPACE, HUB, RUN, labels_of, same_owner
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.api.codes import DELETION_BLOCKED, WrapperState
from reconcilers.appwrapper.draft import WrapperDraft
from reconcilers.appwrapper.items import wrapped_items
from reconcilers.appwrapper.runner.children import Children
from reconcilers.appwrapper.runner.health import pods_of_attempt
from reconcilers.jobs import Remaining, tear_down
from reconcilers.jobs.logs import Keep
from reconcilers.jobs.owned import describe, uid_of
from reconcilers.jobs.teardown import DeletionFailed
from reconcilers.pods import name_of
from reconcilers.times import earliest

_BLOCKERS_NAMED = 3


async def delete_resources(
    draft: WrapperDraft, children: Children, since: float, report_after: float
) -> Remaining | None:
    """Returns None once everything is gone. `since` is when the deletion was decided."""
    wrapper, now = draft.obj, draft.now
    keep = Keep.FAILED if wrapper.position[0] == WrapperState.COMPLETED else Keep.UNSUCCESSFUL
    if not draft.save_logs(_own_pods(wrapper, await children.pods(wrapper)), keep):
        return Remaining()
    force_after = wrapper.requeuing.force_deletion_time_in_seconds
    force_at = since + force_after if force_after > 0 else None
    items = wrapped_items(wrapper, skip_unusable=True)
    named = [await children.find_ours(wrapper, item) for item in items]
    objects = _distinct([*filter(None, named), *children.owned(wrapper)])
    # On a spoke the copy goes with each attempt, so there the hub deletes the volumes.
    if not wrapper.metadata.deletion_timestamp or HUB in wrapper.metadata.labels:
        kept = {item.identity for item in items if item.outlives_attempts}
        objects = [obj for obj in objects if (obj["kind"], name_of(obj)) not in kept]

    async def list_pods() -> list[Json]:
        pods = _own_pods(wrapper, await children.pods(wrapper)) if force_at else []
        # After `--cascade=orphan` the objects are no longer ours, and so nor are their pods.
        for item in items if pods else ():
            obj = None if item.outlives_attempts else await children.find(wrapper, item)
            if obj and labels_of(obj).get(RUN) == wrapper.run and not controller_of(obj):
                return []
        return pods

    try:
        left = await tear_down(draft.ctx.client, objects, list_pods, now=now, force_at=force_at)
    except DeletionFailed as error:
        draft.set_condition(DELETION_BLOCKED, True, "DeleteFailed", str(error))
        await draft.save()
        raise
    if left is None:
        draft.remove_conditions(DELETION_BLOCKED)
    elif now < (report_at := min(since + report_after, force_at or float("inf"))):
        return Remaining(earliest(left.wake, report_at))
    else:
        causes = [_why_present(obj) for obj in _distinct(left.objects)]
        shown = causes[:_BLOCKERS_NAMED] + ["and more"] * (len(causes) > _BLOCKERS_NAMED)
        draft.set_condition(DELETION_BLOCKED, True, "StillPresent", "; ".join(shown))
    return left


def _own_pods(wrapper: AppWrapper, labelled: list[Json]) -> list[Json]:
    ours = [pod for pod in labelled if same_owner(labels_of(pod).get(RUN, ""), wrapper.run)]
    counted = pods_of_attempt(wrapper, labelled)
    return _distinct([*ours, *(pod for pod in counted if APPWRAPPER_NAMESPACE in labels_of(pod))])


def _distinct(objects: Iterable[Json]) -> list[Json]:
    first: dict[str, Json] = {}
    for obj in objects:
        first.setdefault(uid_of(obj), obj)
    return list(first.values())


def _why_present(obj: Json) -> str:
    if finalizers := obj["metadata"].get("finalizers"):
        return f"{describe(obj)} is held by the finalizer {', '.join(finalizers)}"
    if node := obj.get("spec", {}).get("nodeName"):
        return f"{describe(obj)} has not stopped on the node {node}"
    return f"{describe(obj)} still exists"
