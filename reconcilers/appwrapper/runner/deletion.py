"""Deletes an attempt's objects and waits for them and their pods, with force in the end."""

from collections.abc import Iterable

from controller import Json
from controller.errors import Conflict, Error, UnknownKind
from controller.meta import controller_of
from mappers.labels import APPWRAPPER_NAMESPACE, RUN, labels_of, same_owner
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.api.codes import DELETION_BLOCKED
from reconcilers.appwrapper.draft import Draft
from reconcilers.appwrapper.items import wrapped_items
from reconcilers.appwrapper.runner.children import Children
from reconcilers.appwrapper.runner.health import pods_of_attempt
from reconcilers.jobs.owned import UNWATCHED_POLL_S, Unfinished, is_watched
from reconcilers.pods import is_terminating

_BLOCKERS_NAMED = 3


class Teardown:
    def __init__(self, children: Children, report_after: float) -> None:
        self._children = children
        self._report_after = report_after

    async def advance(self, draft: Draft, since: float) -> Unfinished | None:
        """Returns None once everything is gone. `since` is when the deletion was decided."""
        wrapper, now = draft.wrapper, draft.now
        patience = wrapper.requeuing.force_deletion_time_in_seconds
        objects = await self._delete(draft, await self._objects(wrapper), force=False)
        pods = await self._pods(wrapper) if patience > 0 else []
        if pods and await self._has_orphans(wrapper):
            pods = []
        if patience > 0 and now >= since + patience:
            pods = await self._delete(draft, pods, force=True)
            if not pods:
                objects = await self._delete(draft, await self._objects(wrapper), force=True)
        if not objects and not pods:
            draft.retract(DELETION_BLOCKED)
            return None
        deadlines = [since + self._report_after, *([since + patience] if patience > 0 else [])]
        if now >= min(deadlines):
            draft.explain(DELETION_BLOCKED, True, "StillPresent", _describe([*objects, *pods]))
        if not all(map(is_watched, objects)):
            deadlines.append(now + UNWATCHED_POLL_S)
        return Unfinished(min((time for time in deadlines if time > now), default=None))

    async def _objects(self, wrapper: AppWrapper) -> list[Json]:
        items = wrapped_items(wrapper, skip_unusable=True)
        named = [await self._children.find_ours(wrapper, item) for item in items]
        return _distinct([*filter(None, named), *self._children.owned(wrapper)])

    async def _has_orphans(self, wrapper: AppWrapper) -> bool:
        """After `--cascade=orphan` the objects are no longer ours, and so nor are their pods."""
        for item in wrapped_items(wrapper, skip_unusable=True):
            obj = await self._children.find(wrapper, item)
            if obj and labels_of(obj).get(RUN) == wrapper.run and not controller_of(obj):
                return True
        return False

    async def _pods(self, wrapper: AppWrapper) -> list[Json]:
        labelled = await self._children.pods(wrapper)
        ours = [pod for pod in labelled if same_owner(labels_of(pod).get(RUN, ""), wrapper.run)]
        counted = pods_of_attempt(wrapper, labelled)
        return _distinct([*ours, *(p for p in counted if APPWRAPPER_NAMESPACE in labels_of(p))])

    async def _delete(self, draft: Draft, objects: list[Json], *, force: bool) -> list[Json]:
        """Returns what is left. One failure does not spare the others, and is raised after them."""
        left, failures = [], []
        for obj in objects:
            hurried = not obj["metadata"].get("deletionGracePeriodSeconds")
            if is_terminating(obj) and (hurried or not force):  # asking again would change nothing
                left.append(obj)
                continue
            try:
                # If it has changed it may no longer be ours. That change's event brings us back.
                if not await draft.ctx.client.delete(
                    obj, grace_period=0 if force else None, if_unchanged=True, missing_ok=True
                ):
                    left.append(obj)
            except Conflict:
                left.append(obj)
            except UnknownKind:
                continue
            except Error as error:
                failures.append(f"cannot delete {_name(obj)}: {error}")
        if failures:
            draft.explain(DELETION_BLOCKED, True, "DeleteFailed", failures[0])
            await draft.save()
            raise Error(failures[0])
        return left


def _distinct(objects: Iterable[Json]) -> list[Json]:
    first: dict[str, Json] = {}
    for obj in objects:
        first.setdefault(obj["metadata"]["uid"], obj)
    return list(first.values())


def _name(obj: Json) -> str:
    return f"{obj['kind']} {obj['metadata']['name']}"


def _describe(blockers: list[Json]) -> str:
    def describe(obj: Json) -> str:
        if finalizers := obj["metadata"].get("finalizers"):
            return f"{_name(obj)} is held by the finalizer {', '.join(finalizers)}"
        if node := obj.get("spec", {}).get("nodeName"):
            return f"{_name(obj)} has not stopped on the node {node}"
        return f"{_name(obj)} still exists"

    causes = [describe(obj) for obj in _distinct(blockers)]
    return "; ".join(causes[:_BLOCKERS_NAMED] + ["and more"] * (len(causes) > _BLOCKERS_NAMED))
