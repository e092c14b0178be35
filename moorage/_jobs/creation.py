"""Creates the objects of a file with the user's own rights: all of them, or none."""

from collections.abc import Sequence
from contextlib import suppress

import anyio
from anyio.lowlevel import checkpoint

from controller import Json, Kind
from controller.errors import (
    AlreadyExists,
    ApiError,
    Error,
    Forbidden,
    NotFound,
    UnknownKind,
)
from moorage import _code
from moorage._jobs.cluster import ClusterAccess
from moorage._jobs.job import reference_of
from moorage._jobs.refusals import explain
from moorage._jobs.submission import Submission

_UNDO_TIMEOUT_S = 30


async def create_all(cluster: ClusterAccess, submissions: Sequence[Submission]) -> list[Json]:
    """A dry run cannot foresee everything, such as a quota that allows only some of the jobs."""
    created: list[Json] = []
    try:
        for each in submissions:
            # Without its answer, we would not know whether there is an object to delete again.
            with anyio.CancelScope(shield=True):
                created.append(await create(cluster, each))
            await checkpoint()
        # An upload can be long, so none begins before every object has been accepted.
        for index, each in enumerate(submissions):
            if each.archive:
                created[index] = await _code.send(cluster.client, created[index], each.archive)
    except BaseException as error:
        if left := await _delete_again(cluster, created):
            cause = [str(error)] if isinstance(error, Error) else []
            raise Error("\n".join([*cause, *left, "To finish, submit the file again"])) from error
        raise
    return created


async def _delete_again(cluster: ClusterAccess, created: Sequence[Json]) -> list[str]:
    """Returns a line for each that is left. A deletion names the UID, so it spares another's."""
    left = list(created)
    with anyio.move_on_after(_UNDO_TIMEOUT_S, shield=True):
        for obj in reversed(created):
            with suppress(Error):
                await cluster.client.delete(obj, missing_ok=True)
                left.remove(obj)
    return [f"{reference_of(obj)} was created, and could not be deleted again" for obj in left]


async def create(cluster: ClusterAccess, submission: Submission, *, dry_run: bool = False) -> Json:
    obj, document = submission.obj, submission.document
    try:
        return await cluster.client.create(obj, dry_run=dry_run, strict=True)
    except UnknownKind:
        kind = Kind(obj["apiVersion"], obj["kind"])
        raise Error(f"{document.where()}: {cluster.not_installed(kind)}") from None
    except AlreadyExists:
        raise submission.name_is_taken() from None
    except (Forbidden, NotFound) as error:
        raise Error(f"{document.where()}: {error}\nCheck -n and --context") from None
    except ApiError as error:
        raise Error(explain(document, (), error)) from None
