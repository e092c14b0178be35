"""The client: reads, and every form of write."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from hashlib import sha256
from typing import Any, Literal, Self, TypeVar, overload

import orjson
import tenacity

from controller._api import Api, is_absent
from controller._cache import Informer
from controller._cache.cache import is_gone
from controller._codec import GeneratedModel, R, encode, to_json
from controller._http import Connection
from controller._identity import identify, version_of
from controller._kinds import Json, Key, Kind
from controller._models import AnyObject, Model, Resource
from controller._reader import scoped
from controller._repeats import Followed
from controller._streams import Streams
from controller._wire import INCOMPLETE, pack
from controller.errors import AlreadyExists, ApiError, Conflict, NotFound, ServerError
from controller.meta import set_owner

T = TypeVar("T", bound=Resource | Json)
V = TypeVar("V")
Outcome = Literal["created", "updated", "unchanged"]

_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}
_APPLY = "application/apply-patch+yaml"
_SERVER_SET = ("managedFields", "creationTimestamp", "generation")
_CONFLICT_TRIES, _CONFLICT_WAIT_S = 5, 0.01  # client-go's DefaultRetry


class Client(Streams):
    """Use `ctx.client` in a reconciler, and `async with Client() as client` elsewhere.

    A write takes a `Resource`, a dict or a model object of kubernetes-asyncio. It leaves that
    unchanged, and returns the server's answer: typed for a `Resource`, else a dict.
    """

    _reconciling: tuple[Followed, Key] | None = None

    def __init__(self, connection: Connection | None = None, *, name: str = "controller") -> None:
        """`name` is the user agent, and the field manager of every write."""
        self._connection = connection or Connection()
        self._name = name
        self._api = Api()
        self._exit = AsyncExitStack()

    async def __aenter__(self) -> Self:
        await self._exit.enter_async_context(self._api.connect(self._connection, self._name))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._exit.aclose()

    def _for_reconcile(self, followed: Followed, key: Key) -> Self:
        view = object.__new__(type(self))
        view.__dict__ = {**self.__dict__, "_reconciling": (followed, key)}
        return view

    @overload
    async def create(
        self,
        obj: R,
        *,
        owner: Resource | Json | None = ...,
        dry_run: bool = ...,
        strict: bool = ...,
    ) -> R: ...
    @overload
    async def create(
        self,
        obj: Json | GeneratedModel,
        *,
        owner: Resource | Json | None = ...,
        dry_run: bool = ...,
        strict: bool = ...,
    ) -> Json: ...
    async def create(
        self, obj: Any, *, owner: Any = None, dry_run: bool = False, strict: bool = False
    ) -> Any:
        """With an `owner`, it is controlled by that object and defaults to its namespace.

        `strict` refuses fields that the server does not know, which it would otherwise drop.
        """
        body = await self._with_owner(to_json(obj), owner)
        return await self._write("POST", _like(obj, body), body, **_checks(dry_run, strict))

    @overload
    async def apply(
        self,
        obj: R,
        *,
        owner: Resource | Json | None = ...,
        force: bool = ...,
        dry_run: bool = ...,
        strict: bool = ...,
    ) -> R: ...
    @overload
    async def apply(
        self,
        obj: Json | GeneratedModel,
        *,
        owner: Resource | Json | None = ...,
        force: bool = ...,
        dry_run: bool = ...,
        strict: bool = ...,
    ) -> Json: ...
    async def apply(
        self,
        obj: Any,
        *,
        owner: Any = None,
        force: bool = True,
        dry_run: bool = False,
        strict: bool = False,
    ) -> Any:
        """Server-side apply: create it, or make it so. Send the whole intent every time.

        A field that we sent before and now leave out is removed. Without `force`, a field that
        someone else manages raises `Conflict`. In a reconciler, the same again to an unchanged
        object that it owns sends no request.
        """
        body = await self._with_owner(to_json(obj, nulls=False), owner)
        metadata = {k: v for k, v in (body.get("metadata") or {}).items() if k not in _SERVER_SET}
        body = {**body, "metadata": metadata}
        params = _checks(dry_run, strict) | {"force": str(force).lower()}
        target = _like(obj, body)
        send = partial(self._write, "PATCH", target, body, _APPLY, "", "", **params)
        if dry_run or "resourceVersion" in metadata:
            return await send()
        return await self._unless_repeated(target, owner, "", (body, params), send)

    async def apply_status(self, obj: T, status: Model | Json) -> T:
        """Server-side apply of the status alone. It never reaches a later object of that name.

        `obj` may be out of date, which costs two more requests. Raises `NotFound` if it is gone.
        """
        target, uid = _like(obj), identify(_plain(obj)).uid
        _, kind, key = target
        wanted = status.to_json(nulls=False) if isinstance(status, Model) else status
        body = {"apiVersion": kind.api_version, "kind": kind.name, "status": wanted}
        # The status endpoint of a custom resource ignores a UID, but honours a version.
        version = version_of(_plain(obj))

        async def attempt() -> Any:
            nonlocal version
            metadata = {"name": key.name}
            if uid:
                metadata["resourceVersion"] = version or await self._version_now(kind, key, uid)
                version = ""
            sent = body | {"metadata": metadata}
            return await self._write("PATCH", target, sent, _APPLY, "status", force="true")

        send = partial(_retrying, attempt, lambda error: isinstance(error, Conflict))
        result: T = await self._unless_repeated(target, None, "status", (uid, wanted), send)
        return result

    async def _unless_repeated(
        self,
        target: tuple[Any, Kind, Key],
        owner: AnyObject | None,
        subresource: str,
        intent: object,
        send: Callable[[], Awaitable[AnyObject]],
    ) -> Any:
        form, kind, key = target
        informer: Informer | None = None
        if self._reconciling:
            followed, reconciled = self._reconciling
            who = None if owner is None else identify(_plain(owner))
            informer = followed.informer(reconciled, kind, key, who)
        if informer is None:
            return await send()
        digest = sha256(encode(intent, nulls=False)).digest()
        if entry := await informer._as_applied(key, subresource, digest):
            return self._decode(form, entry.data)
        answer = await send()
        informer._note_apply(key, subresource, digest, version_of(answer))
        return answer

    async def _version_now(self, kind: Kind, key: Key, uid: str) -> str:
        endpoint = await self._api.discovery.resolve(kind)
        current = await self._api.find(endpoint, scoped(endpoint, key))
        if current is None or identify(current).uid != uid:
            raise _gone(kind, key)
        return version_of(current)

    @overload
    async def update(self, obj: R, *, subresource: str = "") -> R: ...
    @overload
    async def update(self, obj: Json | GeneratedModel, *, subresource: str = "") -> Json: ...
    async def update(self, obj: Any, *, subresource: str = "") -> Any:
        """Replace the object, or its `status`. Raises `Conflict` if it changed since it was read.

        What a cache transform removed would be erased on the server: patch such objects instead.
        """
        body = to_json(obj)
        return await self._write("PUT", _like(obj, body), body, subresource=subresource)

    async def patch(
        self,
        obj: T,
        patch: Json | Sequence[Json],
        *,
        type: Literal["merge", "json", "strategic"] | None = None,
        subresource: str = "",
        if_unchanged: bool = False,
    ) -> T:
        """A dict is a merge patch and a list a JSON patch, unless `type` says otherwise.

        `if_unchanged` raises `Conflict` if the object has changed since `obj` was read.
        """
        if if_unchanged:
            patch = _conditional(patch, obj)
        content_type = _PATCH_TYPES[type or ("merge" if isinstance(patch, dict) else "json")]
        result: T = await self._write("PATCH", _like(obj), patch, content_type, subresource)
        return result

    async def create_subresource(self, obj: Resource | Json, subresource: str, body: Json) -> Json:
        """Post to a subresource such as `eviction`, `binding` or `token`."""
        _, kind, key = _like(obj)
        result: Json = await self._write("POST", (kind, kind, key), body, subresource=subresource)
        return result

    async def delete(
        self,
        obj: Resource | Json | GeneratedModel,
        *,
        propagation: Literal["Background", "Foreground", "Orphan"] = "Background",
        grace_period: int | None = None,
        if_unchanged: bool = False,
        missing_ok: bool = False,
    ) -> bool:
        """Return True if it is gone, and False while a finalizer or a grace period holds it.

        If `obj` has a UID, a later object of the same name is safe, and counts as missing.
        """
        obj = _plain(obj)
        (_, kind, key), uid = _like(obj), identify(obj).uid
        preconditions = {"uid": uid, "resourceVersion": _read_at(obj) if if_unchanged else ""}
        options = {
            "propagationPolicy": propagation,
            "gracePeriodSeconds": grace_period,
            "preconditions": {name: value for name, value in preconditions.items() if value},
        }
        try:
            answer = await self._write("DELETE", (kind, kind, key), options, since=version_of(obj))
        except (NotFound, Conflict) as error:
            # Only its text tells a failed UID precondition from other conflicts.
            replaced = isinstance(error, Conflict) and bool(uid) and uid in str(error)
            if missing_ok and (replaced or is_absent(error, key.name)):
                return True
            if replaced:
                raise _gone(kind, key) from error
            raise
        return _deleted(answer)

    async def add_finalizer(self, obj: T, *names: str) -> T:
        """Do this before the first side effect that will need cleaning up."""
        present = _finalizers(obj)
        missing = [name for name in dict.fromkeys(names) if name not in present]
        return await self._set_finalizers(obj, present + missing) if missing else obj

    async def remove_finalizer(self, obj: T, *names: str) -> T:
        """Do this once the clean-up has succeeded. An object that is already gone is fine."""
        kept = [name for name in _finalizers(obj) if name not in names]
        try:
            return obj if kept == _finalizers(obj) else await self._set_finalizers(obj, kept)
        except NotFound as error:
            if is_absent(error, identify(_plain(obj)).name):
                return obj
            raise

    async def _set_finalizers(self, obj: T, names: list[str]) -> T:
        # A merge patch replaces the whole list, so unconditionally it would drop others' entries.
        return await self.patch(obj, {"metadata": {"finalizers": names}}, if_unchanged=True)

    async def modify(self, obj: T, change: Callable[[T], None]) -> T:
        """Read the object afresh, `change` it in place and write it, again on a conflict."""
        return (await self._read_change_write(obj, change, create=False))[0]

    async def create_or_update(self, obj: T, change: Callable[[T], None]) -> tuple[T, Outcome]:
        """Like `modify`, but if the object is absent, change a copy of `obj` and create that."""
        return await self._read_change_write(obj, change, create=True)

    async def _read_change_write(
        self, obj: T, change: Callable[[T], None], *, create: bool
    ) -> tuple[T, Outcome]:
        form, _, key = _like(obj)

        async def attempt() -> tuple[Any, Outcome]:
            read = self.find if create else self.get
            found: Any = await read(form, key.name, namespace=key.namespace, live=True)
            draft = self._decode(form, _unborn(obj)) if found is None else found
            before, target = encode(draft), _like(draft)
            change(draft)
            if _like(draft) != target:
                raise ValueError(f"the change may not rename {target[1].name} {key}")
            if found is None:
                return await self.create(draft), "created"
            if orjson.loads(encode(draft)) == orjson.loads(before):
                return draft, "unchanged"
            return await self.update(draft), "updated"

        def raced(error: BaseException) -> bool:
            deleted = create and is_absent(error, key.name)
            return deleted or isinstance(error, Conflict | AlreadyExists)

        return await _retrying(attempt, raced)

    async def _with_owner(self, body: Json, owner: AnyObject | None) -> Json:
        if owner is None:
            return body
        owner, metadata = _plain(owner), dict(body.get("metadata") or {})
        metadata["ownerReferences"] = [to_json(r) for r in metadata.get("ownerReferences") or ()]
        if not (await self._api.discovery.resolve(_like(body)[1])).namespaced:
            metadata.pop("namespace", None)  # the server would drop it, and keep a dead reference
        elif not metadata.get("namespace") and (namespace := identify(owner).namespace):
            metadata["namespace"] = namespace
        body = {**body, "metadata": metadata}
        set_owner(body, owner)
        return body

    async def _write(
        self,
        method: str,
        target: tuple[Any, Kind, Key],
        body: object,
        content_type: str = "application/json",
        subresource: str = "",
        since: str = "",
        **params: str,
    ) -> Any:
        """Every write passes here, so that the cache hears of each outcome, known or not.

        `since` is a version at which an object that is to be deleted is known to have existed.
        """
        form, kind, key = target
        if isinstance(body, dict) and INCOMPLETE in body:
            raise ValueError(f"this copy of {kind.name} {key} is incomplete: patch it instead")
        endpoint = await self._api.discovery.resolve(kind)
        key = scoped(endpoint, key)
        name = None if method == "POST" and not subresource else key.name
        path = endpoint.path(key.namespace, name, subresource)
        data = encode(body, nulls=content_type != _APPLY)
        if method != "DELETE":
            params["fieldManager"] = self._name
        cache = None if "dryRun" in params else self._cache
        try:
            raw = await self._api.call(
                method, endpoint, path, params=params, body=data, content_type=content_type
            )
            answer = self._api.parse(raw)
        except BaseException as error:
            # These show our copy to be stale; with no clear answer, the write may have landed.
            telling = isinstance(error, Conflict | AlreadyExists | NotFound | ServerError)
            if cache and name and not subresource and is_absent(error, name):
                cache.removed(kind, key, "", since)
            elif cache and (telling or not isinstance(error, ApiError)):
                cache.doubt(kind, key)
            raise
        if cache is None:
            pass
        elif method == "DELETE" and _deleted(answer):
            last = answer.get("details" if answer.get("kind") == "Status" else "metadata") or {}
            cache.removed(kind, key, last.get("uid", ""), last.get("resourceVersion", since))
        elif answer.get("kind") == kind.name:
            cache.wrote(kind, answer)
        else:  # a Status or a Scale, which tells us no version of the object itself
            cache.doubt(kind, key)
        if isinstance(form, Kind):  # even an unreadable object can be patched and deleted
            pack(answer)
            return answer
        return self._decode(form, answer)


async def _retrying(
    attempt: Callable[[], Awaitable[V]], raced: Callable[[BaseException], bool]
) -> V:
    try:
        return await attempt()  # so that a success pays nothing for tenacity
    except Exception as error:
        if not raced(error):
            raise
    await asyncio.sleep(_CONFLICT_WAIT_S)
    return await tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(raced),
        stop=tenacity.stop_after_attempt(_CONFLICT_TRIES - 1),
        wait=tenacity.wait_random(_CONFLICT_WAIT_S, _CONFLICT_WAIT_S * 1.1),
        reraise=True,
    )(attempt)


def _gone(kind: Kind, key: Key) -> NotFound:
    return NotFound(
        f"{kind.name} {key} not found: it was deleted, though another may have taken its name",
        code=404,
        reason="NotFound",
        details={"name": key.name},
    )


def _plain(obj: AnyObject | GeneratedModel) -> AnyObject:
    return obj if isinstance(obj, Resource) else to_json(obj)


def _like(obj: AnyObject | GeneratedModel, body: Json | None = None) -> tuple[Any, Kind, Key]:
    """The form in which to return the answer, and the kind and key to write to."""
    who = identify(body or _plain(obj))
    if not (who.api_version and who.kind):
        raise ValueError(f"the {who} needs both apiVersion and kind")
    kind = Kind(who.api_version, who.kind)
    return type(obj) if isinstance(obj, Resource) else kind, kind, who.key


def _unborn(obj: AnyObject) -> Json:
    """A copy that can be created, even of an object that once came from the server."""
    copy: Json = orjson.loads(encode(obj))
    for name in ("uid", "resourceVersion", *_SERVER_SET):
        copy["metadata"].pop(name, None)
    return copy


def _read_at(obj: AnyObject) -> str:
    if version := version_of(obj):
        return version
    raise ValueError(f"{identify(obj)} has no resourceVersion: read it from the server first")


def _checks(dry_run: bool, strict: bool) -> dict[str, str]:
    return ({"dryRun": "All"} if dry_run else {}) | (
        {"fieldValidation": "Strict"} if strict else {}
    )


def _conditional(patch: Json | Sequence[Json], obj: Resource | Json) -> Json | Sequence[Json]:
    version = _read_at(_plain(obj))
    if isinstance(patch, dict):
        return {**patch, "metadata": {**patch.get("metadata", {}), "resourceVersion": version}}
    # A failed `test` would be a 422. Setting the version gives the usual 409.
    return [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}, *patch]


def _finalizers(obj: Resource | Json) -> list[str]:
    if isinstance(obj, Resource):
        return obj.metadata.finalizers
    return list(to_json(obj)["metadata"].get("finalizers") or ())


def _deleted(answer: Json) -> bool:
    """Some kinds answer a delete with a Status, and others with their last state."""
    if answer.get("kind") == "Status":
        return True
    return "deletionTimestamp" not in answer["metadata"] or is_gone(answer)
