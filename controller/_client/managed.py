"""The client that a manager or an added cluster creates: it reads from a cache."""

from collections.abc import Callable
from typing import Any, Self

from controller._api.server import Api
from controller._cache import Cache, Informer
from controller._client.client import Client
from controller._client.writer import ReconcileRun
from controller._objects.kinds import Key, Kind
from controller._objects.models import AnyKind


class ManagedClient(Client):
    """Programs see it as a `Client`. Its owner opens the connection of `api`."""

    def __init__(
        self,
        name: str,
        api: Api,
        cache: Cache | None,
        *,
        field_manager: str = "",
        on_decode_error: Callable[[Kind], None] | None = None,
    ) -> None:
        super().__init__(name=name)
        self._api, self._cache = api, cache
        self._applies_as = field_manager or name
        self._on_decode_error = on_decode_error

    def for_reconcile(self, field_manager: str, run: ReconcileRun) -> Self:
        """A shallow copy for one reconcile. It shares the connection and the cache."""
        view = object.__new__(type(self))
        view.__dict__.update(
            self.__dict__, _applies_as=field_manager, _once_managed={}, _reconciling=run
        )
        return view

    async def find_as(self, form: AnyKind, informer: Informer, key: Key) -> Any:
        """Like `find` on an informer, but the object is decoded to the model `form`."""
        return await self._find(informer, form, key, live=False)
