"""Whether a Task's code has arrived, and the life of an archive in the data store.

The sender has no credentials for the store, and a pod may have none, so the manager signs URLs for
them. An archive is shared by the Tasks that have its digest, and is deleted with the last of them.
"""

from base64 import b64encode

from controller import Client, Context, Controller, Event, Json, Manager, Result, finalizer
from controller.errors import NotFound
from controller.manifests import allow
from reconcilers.api import code
from reconcilers.api.job import BadSpec
from reconcilers.api.task import Task
from reconcilers.task.cache import watch_tasks
from reconcilers.task.data.store import BadPath, DataStore, StoreDown
from reconcilers.task.settings import TaskSettings

FINALIZER = "moorage.dev/code"
AWAITED = (
    "waits for its code: if the command that sends it was killed, run that again, and delete this "
    "Task if its name was generated"
)
# Neither verb lets the manager read a Secret, as `patch` would.
PERMISSION = allow(code.SECRET, ["create", "update"])
_BY_ARCHIVE = "code-archive"
_RENEWAL_S = 180.0  # A URL expires with the credentials that signed it, which may be in 5 minutes.


def check(task: Task, settings: TaskSettings, *, is_local: bool) -> None:
    """Raises `BadSpec` for a Task whose code can never reach its pods."""
    if (folder := task.spec.code) is None:
        return
    if not is_local:
        raise BadSpec("spec.code cannot reach a remote cluster: put the code in the image")
    if not (folder.sha256 and folder.storage):
        raise BadSpec("spec.code: only `moorage submit` can send a folder: submit the Task with it")
    if folder.is_in_store and settings.data.root is None:
        raise BadSpec("spec.code: there is no data store: ask the administrator for task.data.root")


def setup(manager: Manager, store: DataStore | None) -> None:
    """It runs without a store too, to release the Tasks that remain from when there was one."""
    tasks = watch_tasks(manager)
    tasks.add_index(_BY_ARCHIVE, _archives_of)

    async def delete_archive(task: Task, ctx: Context) -> None:
        namespace = task.metadata.namespace
        for path in _archives_of(task.to_json()):
            users = await ctx.client.list(tasks, namespace=namespace, index=(_BY_ARCHIVE, path))
            if store and all(each["metadata"].get("deletionTimestamp") for each in users):
                await store.delete(namespace, path)

    @finalizer(FINALIZER, delete_archive)
    async def reconcile(task: Task, ctx: Context) -> Result | None:
        return await _sign(task, store, ctx.client) if store and not task.finished else None

    # With its one worker, it never deletes an archive while it tells a sender that it is there.
    manager.add(Controller(Task, reconcile, name="task-code", when=[_is_news]))


async def _sign(task: Task, store: DataStore, client: Client) -> Result | None:
    """Answers the sender, and keeps the pods' URL fresh for as long as a pod may start."""
    metadata, stored = task.metadata, task.to_json()
    was_sent = not task.awaits_code
    if was_sent and not task.status.step:
        return None
    (path,), namespace = _archives_of(stored), metadata.namespace
    data = {code.ANSWERED: metadata.annotations.get(code.REQUEST, "")}
    try:
        data[code.DOWNLOAD] = await store.signed_url("GET", namespace, path)
        if not (was_sent or await store.exists(namespace, path)):
            data[code.UPLOAD] = await store.signed_url("PUT", namespace, path)
    except (StoreDown, BadPath) as error:
        if was_sent:
            raise
        data[code.PROBLEM] = error.cause if isinstance(error, StoreDown) else f"{path} {error}"
    encoded = {key: b64encode(value.encode()).decode() for key, value in data.items()}
    secret = code.secret_of(stored) | {"data": encoded}
    try:
        await client.update(secret)
    except NotFound:
        await client.create(secret)
    return Result(requeue_after=_RENEWAL_S) if was_sent else None


def _archives_of(task: Json) -> list[str]:
    match task["spec"].get("code"):
        case {"storage": "DataStore", "sha256": str(digest)}:
            return [code.path_in_store(digest)]
    return []


def _is_news(event: Event) -> bool:
    def state(task: Json) -> object:
        metadata, has_attempt = task["metadata"], bool(task.get("status", {}).get("step"))
        request = metadata.get("annotations", {}).get(code.REQUEST)
        return metadata["uid"], metadata.get("deletionTimestamp"), request, has_attempt

    old, new = event.old, event.new
    return bool(new and _archives_of(new) and not (old and state(old) == state(new)))
