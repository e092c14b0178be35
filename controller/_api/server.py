"""Requests to one API server, in terms of kinds and keys."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from prometheus_client import CollectorRegistry

from controller._api.discovery import Discovery, Endpoint
from controller._http import Connection, Transport
from controller._objects.kinds import Json, Key, Kind
from controller._objects.wire import parse, parse_page
from controller.errors import Error, Expired, NotFound, TransportError

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

PAGE_SIZE = 500  # This is client-go's number of objects per page.
# A list with more objects than this may come from the server's watch cache, where each object costs
# a sixth of what it does from etcd.
_SHORT_LIST = 100


class ListPage(NamedTuple):
    version: str
    items: Iterator[Json]


def accept(shape: str | None) -> str:
    """The Accept header for plain JSON, or for a shape such as PartialObjectMetadata."""
    return f"application/json;as={shape};g=meta.k8s.io;v=v1" if shape else "application/json"


def is_absent(error: BaseException, name: str) -> bool:
    """Whether the server says that this object does not exist. A proxy's 404 does not count."""
    return isinstance(error, NotFound) and error.details.get("name") == name


class Api:
    def __init__(self) -> None:
        self._open: tuple[Transport, Discovery] | None = None
        self.unconnected: Error | None = None
        """Why there is no connection, if the cause is an outage and not the caller's mistake."""
        self.reachable_again = asyncio.Event()
        self.blank_api_clients: dict[bool, ApiClient] = {}
        """The templates that `open_api_client` copies. The key says whether one speaks WebSocket.
        """

    def announce_reachable(self) -> None:
        """Wake the reflectors that are backing off, because the server answers again."""
        self.reachable_again.set()
        self.reachable_again = asyncio.Event()

    @asynccontextmanager
    async def connect(
        self,
        connection: Connection,
        name: str,
        registry: CollectorRegistry | None = None,
        before_write: Callable[[], None] | None = None,
    ) -> AsyncIterator[None]:
        async with Transport(
            connection, user_agent=name, registry=registry, before_write=before_write
        ) as transport:
            self.use(transport)
            try:
                yield
            finally:
                self._open = None

    def use(self, transport: Transport) -> None:
        self._open = transport, Discovery(transport)

    @property
    def transport(self) -> Transport:
        return self._connected()[0]

    @property
    def discovery(self) -> Discovery:
        return self._connected()[1]

    def _connected(self) -> tuple[Transport, Discovery]:
        if self._open is None:
            if self.unconnected:
                raise TransportError(str(self.unconnected))
            raise RuntimeError(
                "the client is not connected: use it inside `async with`, or while its manager runs"
            )
        return self._open

    async def call(self, method: str, endpoint: Endpoint, path: str, **options: Any) -> bytes:
        """Send a request. A 404 raises `UnknownKind` if the kind itself is no longer served."""
        try:
            return await self.transport.request(method, path, **options)
        except NotFound as error:
            if not error.details.get("name"):  # The 404 names no object, so the kind may be gone.
                self.discovery.forget(endpoint.kind)
                await self.discovery.resolve(endpoint.kind)
            raise

    def parse(self, body: bytes) -> Json:
        with suppress(ValueError):
            if isinstance(answer := parse(body), dict):
                return answer
        raise self._unreadable()

    def _unreadable(self) -> TransportError:
        return TransportError(f"{self.transport.server} sent an answer that is not a JSON object")

    async def find(self, endpoint: Endpoint, key: Key) -> Json | None:
        try:
            return self.parse(await self.call("GET", endpoint, endpoint.path(*key)))
        except NotFound as error:
            if is_absent(error, key.name):
                return None
            raise

    async def pages(
        self,
        endpoint: Endpoint,
        namespace: str,
        selectors: Mapping[str, str],
        *,
        metadata_only: bool = False,
        retry: bool = True,
        allow_stale: bool = False,
    ) -> AsyncIterator[ListPage | None]:
        """The pages of the latest snapshot. `None` means: discard the pages so far.

        No resourceVersion is sent, so that a new leader never starts from a replica's past.
        With `allow_stale`, a long list instead comes whole from the server's watch cache.
        """
        params = {**selectors, "limit": str(_SHORT_LIST if allow_stale else PAGE_SIZE)}
        while True:
            try:
                body = await self.call(
                    "GET",
                    endpoint,
                    endpoint.path(namespace),
                    params=params,
                    accept=accept("PartialObjectMetadataList" if metadata_only else None),
                    retry=retry,
                )
            except Expired:
                if "continue" not in params:
                    raise
                # The error offers a new token, but a list continued with it would be inconsistent.
                params = dict(selectors)
                yield None
                continue
            try:
                metadata, items = parse_page(body)
            except ValueError:
                raise self._unreadable() from None
            del body  # This frees the page before the next one arrives.
            yield ListPage(metadata.get("resourceVersion", ""), _of_kind(endpoint.kind, items))
            if not (token := metadata.get("continue")):
                return
            if allow_stale and "limit" in params:
                params = {**selectors, "resourceVersion": "0"}
                yield None
            else:
                params = {**params, "continue": token}

    async def items(
        self,
        endpoint: Endpoint,
        namespace: str,
        selectors: Mapping[str, str],
        *,
        metadata_only: bool = False,
        allow_stale: bool = False,
    ) -> list[Json]:
        items: list[Json] = []
        async for page in self.pages(
            endpoint, namespace, selectors, metadata_only=metadata_only, allow_stale=allow_stale
        ):
            if page is None:
                items.clear()
            else:
                items += page.items
        return items


def _of_kind(kind: Kind, items: Iterator[Json]) -> Iterator[Json]:
    for item in items:
        item["apiVersion"], item["kind"] = kind.api_version, kind.name
        yield item
