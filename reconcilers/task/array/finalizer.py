"""The finalizer on members, which keeps a pod until its result is saved."""

from contextlib import suppress

from controller import Client, Context, Controller, Event, Json, Result
from controller.errors import NotFound, NotWatched
from controller.meta import is_controlled_by
from mappers.labels import INDEX, TASK, labels_of
from reconcilers.api.task import Task
from reconcilers.pods import POD, is_terminating
from reconcilers.task.array.config import FINALIZER

_RECHECK_S = 10.0


async def remove(pod: Json, client: Client) -> None:
    """A strategic patch takes out one entry, so it needs no fresh copy of the pod."""
    patch = {"metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}}
    with suppress(NotFound):
        await client.patch(pod, patch, type="strategic")


def controller() -> Controller:
    """Releases the members of an array that has been deleted, for which no reconcile runs."""
    return Controller(POD, _release, name="task-array-finalizer", when=[_is_held])


def _is_held(event: Event) -> bool:
    pod = event.new
    return bool(pod and is_terminating(pod) and INDEX in labels_of(pod) and is_on(pod))


def is_on(pod: Json) -> bool:
    return FINALIZER in pod["metadata"].get("finalizers", ())


async def _release(pod: Json, ctx: Context) -> Result | None:
    if not (is_on(pod) and (name := labels_of(pod).get(TASK))):
        return None
    try:
        await ctx.client.find(Task, name, namespace=ctx.key.namespace)
    except NotWatched:  # another manager's
        return None
    # Live, since the cache of pods may be ahead of the cache of Tasks.
    task = await ctx.client.find(Task, name, namespace=ctx.key.namespace, live=True)
    if not task or task.metadata.deletion_timestamp or not is_controlled_by(pod, task):
        await remove(pod, ctx.client)
        return None
    return Result(requeue_after=_RECHECK_S)  # the Task may go before it has released the pod
