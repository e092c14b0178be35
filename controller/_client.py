"""The client: reads, and every form of write."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any, Literal, Self, TypeVar, overload

import orjson
import tenacity

from controller._api import Api
from controller._cache.cache import is_gone
from controller._codec import GeneratedModel, R, encode, identify, to_json
from controller._http import Connection
from controller._kinds import Json, Key, Kind
from controller._models import Model, Resource
from controller._reader import Reader, scoped
from controller.errors import AlreadyExists, ApiError, Conflict, NotFound, ServerError
from controller.meta import set_owner

T = TypeVar("T", bound=Resource | Json)
Outcome = Literal["created", "updated", "unchanged"]

_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}
_APPLY = "application/apply-patch+yaml"
_SERVER_SET = ("managedFields", "creationTimestamp", "generation")
_CONFLICT_TRIES, _CONFLICT_WAIT_S = 5, 0.01  # client-go's DefaultRetry


class Client(Reader):
    """Use `ctx.client` in a reconciler, and `async with Client() as client` elsewhere.

    A write takes a `Resource`, a dict or a model object of kubernetes-asyncio. It leaves that
    unchanged, and returns the server's answer: typed for a `Resource`, else a dict.
    """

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
        body = _with_owner(to_json(obj), owner)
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
        someone else manages raises `Conflict`.
        """
        body = _with_owner(to_json(obj, nulls=False), owner)
        metadata = {k: v for k, v in body.get("metadata", {}).items() if k not in _SERVER_SET}
        body = {**body, "metadata": metadata}
        params = _checks(dry_run, strict) | {"force": str(force).lower()}
        return await self._write("PATCH", _like(obj, body), body, _APPLY, **params)

    async def apply_status(self, obj: T, status: Model | Json) -> T:
        """Server-side apply of the status alone. It never reaches a later object of that name."""
        kind, key, uid, _ = identify(obj)
        body = {
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "metadata": {"name": key.name, "uid": uid} if uid else {"name": key.name},
            "status": to_json(status, nulls=False),
        }
        result: T = await self._write("PATCH", _like(obj), body, _APPLY, "status", force="true")
        return result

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
        kind, key, _, _ = identify(obj)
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
        kind, key, uid, version = identify(obj if isinstance(obj, Resource) else to_json(obj))
        preconditions = {"uid": uid, "resourceVersion": version if if_unchanged else ""}
        options = {
            "propagationPolicy": propagation,
            "gracePeriodSeconds": grace_period,
            "preconditions": {name: value for name, value in preconditions.items() if value},
        }
        try:
            answer = await self._write("DELETE", (kind, kind, key), options)
        except (NotFound, Conflict) as error:
            if missing_ok and (isinstance(error, NotFound) or not if_unchanged):
                return True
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
        except NotFound:
            return obj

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
            draft = self._decode(form, encode(obj)) if found is None else found
            before, identity = encode(draft), identify(draft)[:2]
            change(draft)
            if identify(draft)[:2] != identity:
                raise ValueError(f"the change may not rename {identity[0].name} {key}")
            if found is None:
                return await self.create(draft), "created"
            if orjson.loads(encode(draft)) == orjson.loads(before):
                return draft, "unchanged"
            return await self.update(draft), "updated"

        return await tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type((Conflict, AlreadyExists)),
            stop=tenacity.stop_after_attempt(_CONFLICT_TRIES),
            wait=tenacity.wait_random(_CONFLICT_WAIT_S, _CONFLICT_WAIT_S * 1.1),
            reraise=True,
        )(attempt)

    async def _write(
        self,
        method: str,
        target: tuple[Any, Kind, Key],
        body: object,
        content_type: str = "application/json",
        subresource: str = "",
        **params: str,
    ) -> Any:
        """Every write passes here, so that the cache hears of each outcome, known or not."""
        form, kind, key = target
        endpoint = await self._api.discovery.resolve(kind)
        key = scoped(endpoint, key)
        name = None if method == "POST" and not subresource else key.name
        path, data = endpoint.path(key.namespace, name, subresource), encode(body)
        if method != "DELETE":
            params["fieldManager"] = self._name
        cache = None if "dryRun" in params else self._cache
        try:
            raw = await self._api.call(
                method, endpoint, path, params=params, body=data, content_type=content_type
            )
        except BaseException as error:
            # These show our copy to be stale; with no clear answer, the write may have landed.
            telling = isinstance(error, Conflict | AlreadyExists | NotFound | ServerError)
            if cache and (telling or not isinstance(error, ApiError)):
                cache.doubt(kind, key)
            raise
        answer = orjson.loads(raw)
        if cache is None:
            pass
        elif method == "DELETE" and _deleted(answer):
            identity = answer.get("details") or answer.get("metadata") or {}
            cache.removed(kind, key, identity.get("uid", ""))
        elif answer.get("kind") == kind.name:
            cache.wrote(kind, answer)
        else:  # a Status or a Scale, which tells us no version of the object itself
            cache.doubt(kind, key)
        return self._decode(form, answer)


def _like(obj: Any, body: Json | None = None) -> tuple[Any, Kind, Key]:
    """The form in which to return the answer, and the kind and key to write to."""
    kind, key, _, _ = identify(body or obj)
    return type(obj) if isinstance(obj, Resource) else kind, kind, key


def _with_owner(body: Json, owner: Resource | Json | None) -> Json:
    if owner is None:
        return body
    metadata = dict(body.get("metadata") or {})
    metadata["ownerReferences"] = [dict(ref) for ref in metadata.get("ownerReferences") or ()]
    if not metadata.get("namespace") and (namespace := identify(owner)[1].namespace):
        metadata["namespace"] = namespace
    body = {**body, "metadata": metadata}
    set_owner(body, owner)
    return body


def _checks(dry_run: bool, strict: bool) -> dict[str, str]:
    return ({"dryRun": "All"} if dry_run else {}) | (
        {"fieldValidation": "Strict"} if strict else {}
    )


def _conditional(patch: Json | Sequence[Json], obj: Resource | Json) -> Json | Sequence[Json]:
    kind, key, _, version = identify(obj)
    if not version:
        raise ValueError(f"{kind.name} {key} has no resourceVersion: read it from the server first")
    if isinstance(patch, dict):
        return {**patch, "metadata": {**patch.get("metadata", {}), "resourceVersion": version}}
    # A failed `test` would be a 422. Setting the version gives the usual 409.
    return [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}, *patch]


def _finalizers(obj: Resource | Json) -> list[str]:
    if isinstance(obj, Resource):
        return obj.metadata.finalizers
    return list(obj["metadata"].get("finalizers") or ())


def _deleted(answer: Json) -> bool:
    """Some kinds answer a delete with a Status, and others with their last state."""
    if answer.get("kind") == "Status":
        return True
    return "deletionTimestamp" not in answer["metadata"] or is_gone(answer)
