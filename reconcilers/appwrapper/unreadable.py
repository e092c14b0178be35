"""Lets go of a deleted AppWrapper that our model rejects, and for which no step can run.

The garbage collector then takes what it owns.
"""

from collections.abc import Sequence

from controller import Context, Controller, Json, Key, Manager, Watch
from controller.errors import DecodeError
from reconcilers.appwrapper.api import AppWrapper
from reconcilers.pods import is_terminating

_DELETED = "deleted"


def release_unreadable(manager: Manager, finalizers: Sequence[str]) -> None:
    wrappers = manager.watch(AppWrapper)

    async def release(key: Key, ctx: Context) -> None:
        # Unlike a read, this also gives the metadata of one that is nested too deeply.
        for stored in wrappers.peek(index=(_DELETED, str(key))):
            try:
                await ctx.client.find(AppWrapper, key.name, namespace=key.namespace)
            except DecodeError:
                await ctx.client.remove_finalizer(stored, *finalizers)

    wrappers.add_index(_DELETED, lambda obj: map(str, _if_deleted(obj)))
    watches = [Watch(wrappers.kind, _if_deleted)]
    manager.add(Controller.for_keys("appwrapper-unreadable", release, watches=watches))


def _if_deleted(wrapper: Json) -> list[Key]:
    return [Key.of(wrapper)] if is_terminating(wrapper) else []
