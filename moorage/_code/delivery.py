"""Brings an archive to a Task that exists, with the user's own rights.

The Task comes first, so whatever is stored has an owner from the start and goes away with it.
Until the last step the Task only waits, and every step may be repeated.
"""

import io
import tempfile
from base64 import b64decode, b64encode
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import aiohttp
import anyio
from yarl import URL

from controller import Client, Json
from controller.errors import AlreadyExists, ApiError, Error, Forbidden
from mappers.labels import annotations_of
from moorage._code.archive import Archive
from moorage._code.selection import HOW_TO_SHRINK, largest_parts
from moorage._code.words import in_units
from reconcilers.api import code
from reconcilers.api.summary import TASK, summarize

_ANSWER_TIMEOUT_S = 45  # The manager itself waits for 20 s for the store.
_POLL_S = 0.2
_UPLOAD_TIMEOUT = aiohttp.ClientTimeout(total=3600, sock_connect=15, sock_read=120)
_AZURE_HEADERS = {"x-ms-blob-type": "BlockBlob"}  # Azure needs this, and the others ignore it.


def is_pending(task: Json) -> bool:
    """Whether the Task has code that has not arrived."""
    has_code = task["kind"] == TASK.name and task["spec"].get("code")
    return bool(has_code) and not code.was_sent(annotations_of(task), task["metadata"]["uid"])


async def check(client: Client, namespace: str, archive: Archive) -> None:
    """Raises `Error` if the user's rights or a quota would keep the archive from its Task."""
    metadata = {"generateName": "code-", "namespace": namespace}
    secret = {"apiVersion": code.SECRET.api_version, "kind": code.SECRET.name, "metadata": metadata}
    try:
        if archive.is_small:
            await client.create(secret, dry_run=True)
        else:
            await client.find(code.SECRET, "code", namespace=namespace)
    except Forbidden as error:
        raise _no_secret(error) from None


async def send(client: Client, task: Json, archive: Archive) -> Json:
    """Returns the Task as it then is. Raises `Error`."""
    if not is_pending(task) or summarize(task).finished:
        return task
    if archive.is_small:
        await _create_secret(client, task, {code.ARCHIVE: b64encode(archive.data).decode()})
        return await _mark_as_sent(client, task)
    try:
        await _send_through_store(client, task, archive)
    except Error as error:
        selection = archive.selection
        raise Error(
            f"cannot send {selection.folder}, which packs to {in_units(len(archive.data))}: "
            f"{error}\nUp to {in_units(code.LARGEST_IN_CLUSTER)} needs no data store. The largest "
            f"parts are {largest_parts(selection.entries)}. {HOW_TO_SHRINK}"
        ) from None
    return await _mark_as_sent(client, task)


async def inherit(client: Client, task: Json, earlier: Json) -> Json:
    """Gives a Task the code of one with the same `spec.code`, which it may then outlive."""
    if task["spec"]["code"].get("storage") == "DataStore":
        is_there = code.UPLOAD not in await _ask_manager(client, task)
    elif is_there := bool(secret := await _find_secret(client, earlier)):
        await _create_secret(client, task, secret.get("data", {}))
    if not is_there:
        raise Error("its code is gone, or never arrived. Submit the folder again")
    return await _mark_as_sent(client, task)


async def _send_through_store(client: Client, task: Json, archive: Archive) -> None:
    if (target := (await _ask_manager(client, task)).get(code.UPLOAD)) is None:
        return  # Another Task has the same code.
    is_directory = target.startswith("/")
    if is_directory:
        await anyio.to_thread.run_sync(_write, Path(target), task, archive)
    else:
        await _upload(URL(target, encoded=True), archive)
    if code.UPLOAD in await _ask_manager(client, task):
        if is_directory:
            await anyio.Path(target).unlink(missing_ok=True)
        raise Error("the manager does not find what this machine wrote to the data store")


async def _ask_manager(client: Client, task: Json) -> dict[str, str]:
    """Returns its answer, which is the data of the Task's Secret."""
    request, metadata = uuid4().hex, task["metadata"]
    await _annotate(client, task, {code.REQUEST: request})
    with anyio.move_on_after(_ANSWER_TIMEOUT_S):
        while True:
            data = (await _find_secret(client, task)).get("data", {})
            answer = {key: b64decode(value).decode() for key, value in data.items()}
            if answer.get(code.ANSWERED) == request:
                if code.PROBLEM in answer:
                    raise Error(f"the manager cannot use the data store: {answer[code.PROBLEM]}")
                return answer
            latest = await client.get(TASK, metadata["name"], namespace=metadata["namespace"])
            if (summary := summarize(latest)).finished:
                raise Error(summary.message.rpartition("spec.code: ")[2])
            await anyio.sleep(_POLL_S)
    raise Error(
        f"the manager gave no answer in {_ANSWER_TIMEOUT_S} s. Check that it runs, and that it may "
        "create Secrets in this namespace"
    )


async def _upload(url: URL, archive: Archive) -> None:
    """No message has more of the URL than its origin, since the rest is a credential."""
    try:
        async with (
            aiohttp.ClientSession(timeout=_UPLOAD_TIMEOUT, trust_env=True) as session,
            session.put(
                url, data=io.BytesIO(archive.data), headers=_AZURE_HEADERS, allow_redirects=False
            ) as response,
        ):
            if response.status >= 300:
                raise Error(f"the data store at {url.origin()} answered {response.status}")
    except (aiohttp.ClientError, TimeoutError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise Error(
            f"this machine cannot reach the data store at {url.origin()}: {cause}"
        ) from None


def _write(path: Path, task: Json, archive: Archive) -> None:
    """The cluster names the path, so it is checked: no other file here may be overwritten."""
    ending = f"/{task['metadata']['namespace']}/{code.path_in_store(archive.digest)}"
    root = Path(str(path).removesuffix(ending))
    if root == path or not root.is_dir():
        raise Error(f"the data store is the directory {root}, which this machine does not have")
    try:
        for folder in path.parent.parent, path.parent:
            with suppress(FileExistsError):
                folder.mkdir()
                folder.chmod(root.stat().st_mode)  # so that the manager and other users may write
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            (partial := Path(scratch, path.name)).write_bytes(archive.data)
            partial.chmod(0o644)  # A pod may run as any user.
            partial.replace(path)
    except OSError as error:
        raise Error(f"cannot write to the data store in {root}: {error.strerror}") from None


async def _create_secret(client: Client, task: Json, data: Json) -> None:
    try:
        with suppress(AlreadyExists):  # from an interrupted submission. Each pod checks the digest
            await client.create(code.secret_of(task) | {"immutable": True, "data": data})
    except ApiError as error:
        raise _no_secret(error) from None


async def _find_secret(client: Client, task: Json) -> Json:
    """It is empty if there is none."""
    metadata = code.secret_of(task)["metadata"]
    try:
        found = await client.find(code.SECRET, metadata["name"], namespace=metadata["namespace"])
    except Forbidden as error:
        raise _no_secret(error) from None
    return found or {}


async def _mark_as_sent(client: Client, task: Json) -> Json:
    return await _annotate(client, task, {code.SENT: task["metadata"]["uid"], code.REQUEST: None})


async def _annotate(client: Client, task: Json, annotations: Json) -> Json:
    # A UID cannot be changed, so this patch never reaches a later Task of the same name.
    patch = {"metadata": {"uid": task["metadata"]["uid"], "annotations": annotations}}
    return await client.patch(task, patch)


def _no_secret(error: ApiError) -> Error:
    return Error(
        f"a Task's code travels by a Secret, and the cluster refuses: {error}\n"
        "Ask your administrator, or put the code in the image"
    )
