"""Keeps a copy of one collection current, whatever the server and the network do.

    list ──ok──▶ watch ──ended, cut, silent, 429──▶ watch again from the same version
     ▲             │
     └─────────────┘ 410, any other error, an unreadable line

It never gives up, and until a list succeeds the last contents go on being served.
"""

import asyncio
import random
from collections.abc import AsyncIterator
from typing import Protocol

import anyio

from controller._api.discovery import Endpoint
from controller._api.server import Api, ListPage, accept
from controller._cache.catch_up import CatchUp
from controller._cache.partition import EVENTS_PER_SLICE
from controller._cache.scope import CacheScope
from controller._objects.kinds import Json, Kind
from controller._objects.wire import parse
from controller.errors import (
    Error,
    Expired,
    TooManyRequests,
    TransportError,
    UnknownKind,
    _from_status,
)
from controller.logs import _logger

# The backoff and the watch timeouts are those of client-go.
_BACKOFF_FIRST_S, _BACKOFF_MAX_S, _BACKOFF_RESET_S = 0.8, 30.0, 120.0
_WATCH_MIN_S, _WATCH_MAX_S = 300, 600
_SHORT_WATCH_S = 1.0
_CATCH_UP_WATCH_S = 1  # The server takes whole seconds.
# The client waits this much longer, so that the server ends the watch first.
_DEADLINE_SLACK_S = 5.0
IDLE_TIMEOUT_S = 90.0  # A healthy watch carries a bookmark about every minute.


class ReflectorSink(Protocol):
    """The receiver of a reflector's lists, events and errors."""

    version: str
    """The resource version from which the next watch resumes."""
    catch_up: CatchUp

    async def replace(self, endpoint: Endpoint, pages: AsyncIterator[ListPage | None]) -> None: ...
    def apply(self, change: str, obj: Json) -> None: ...
    def report(self, problem: Error | None) -> None: ...


class _UnreadableAnswer(Error):
    """The server's answer could not be parsed. Events may be lost, so a new list is needed."""


class _ReflectorBackoff:
    def __init__(self) -> None:
        self._delay = _BACKOFF_FIRST_S
        self._last = float("-inf")

    async def sleep(self, at_least: float = 0.0, early: asyncio.Event | None = None) -> None:
        if anyio.current_time() - self._last >= _BACKOFF_RESET_S:
            self._delay = _BACKOFF_FIRST_S
        with anyio.move_on_after(max(at_least, self._delay * (1 + random.random()))):
            await (early or asyncio.Event()).wait()
        self._delay = min(self._delay * 2, _BACKOFF_MAX_S)
        self._last = anyio.current_time()


class Reflector:
    def __init__(
        self,
        api: Api,
        kind: Kind,
        namespace: str,
        scope: CacheScope,
        sink: ReflectorSink,
        idle_timeout: float,
    ) -> None:
        self._api = api
        self._kind = kind
        self._namespace = namespace
        self._scope = scope
        self._sink = sink
        self._idle_timeout = idle_timeout
        self._backoff = _ReflectorBackoff()
        self._log = _logger(kind=str(kind))
        if namespace:
            self._log = self._log.bind(namespace=namespace)

    async def run(self) -> None:
        while True:
            endpoint = await self.discover()
            try:
                await self._list(endpoint)
                await self._follow(endpoint)
            except Error as error:
                await self._failed(error)

    async def discover(self) -> Endpoint:
        """Wait until the server serves the kind."""
        while True:
            try:
                return await self._api.discovery.resolve(self._kind)
            except Error as error:
                await self._failed(error)

    async def _list(self, endpoint: Endpoint) -> None:
        try:
            pages = self._api.pages(
                endpoint,
                self._namespace,
                self._scope.selectors(),
                metadata_only=self._scope.metadata_only,
                retry=False,
            )
            await self._sink.replace(endpoint, pages)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise _UnreadableAnswer(
                f"the server sent a list that cannot be read: {error!r}"
            ) from error

    async def _follow(self, endpoint: Endpoint) -> None:
        """Watch, and reconnect as needed, until the resource version has expired."""
        listed_at, catch_up = anyio.current_time(), self._sink.catch_up
        while True:
            started, version = anyio.current_time(), self._sink.version
            try:
                with catch_up.scope_of_watch() as scope:
                    await self._watch(endpoint, is_catching_up=catch_up.is_pending)
            except Expired:
                self._log.debug("watch expired; listing again")
                if anyio.current_time() - listed_at < _SHORT_WATCH_S:
                    # Without this pause, a server that expires every watch would cause a busy loop.
                    await self._backoff.sleep()
                return
            except (TooManyRequests, TransportError) as error:
                # A watch that delivered events before it broke resets the backoff. Otherwise a
                # lossy network would make the delay grow without end.
                if isinstance(error, TransportError) and self._sink.version != version:
                    self._backoff = _ReflectorBackoff()
                await self._failed(error)
            else:
                if scope.cancel_called:
                    continue
                if catch_up.is_pending:
                    catch_up.finish()
                    continue
                brief = anyio.current_time() - started < _SHORT_WATCH_S
                if brief and self._sink.version == version:
                    await self._backoff.sleep()

    async def _watch(self, endpoint: Endpoint, *, is_catching_up: bool) -> None:
        seconds = (
            _CATCH_UP_WATCH_S if is_catching_up else random.randrange(_WATCH_MIN_S, _WATCH_MAX_S)
        )
        params = {
            **self._scope.selectors(),
            "watch": "true",
            "resourceVersion": self._sink.version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        stream = self._api.transport.stream(
            endpoint.path(self._namespace),
            params=params,
            accept=accept("PartialObjectMetadata" if self._scope.metadata_only else None),
            deadline=seconds + _DEADLINE_SLACK_S,
            idle=self._idle_timeout,
        )
        async with stream as chunks:
            self._sink.report(None)
            try:
                await self._read(endpoint.kind, chunks)
            except TransportError as error:
                # Some servers send no bookmarks, so silence is not an error. A backoff would delay
                # the next events.
                if is_catching_up or not isinstance(error.__cause__, TimeoutError):
                    raise

    async def _read(self, kind: Kind, chunks: AsyncIterator[bytes]) -> None:
        partial: list[bytes] = []
        async for chunk in chunks:
            *lines, rest = chunk.split(b"\n")
            if lines and partial:
                lines[0] = b"".join((*partial, lines[0]))
                partial.clear()
            if rest:
                partial.append(rest)
            for count, line in enumerate(lines, 1):
                self._handle(kind, line)
                if count % EVENTS_PER_SLICE == 0:
                    await asyncio.sleep(0)
        if partial:
            raise TransportError("the watch ended in the middle of an event")

    def _handle(self, kind: Kind, line: bytes) -> None:
        if not line or line.isspace():
            return
        try:
            event = parse(line)
            change, obj = event["type"], event["object"]
            if change == "ERROR":
                raise _from_status(obj)
            if change not in ("ADDED", "MODIFIED", "DELETED", "BOOKMARK"):
                raise ValueError(f"unknown type {change!r}")
            obj["apiVersion"], obj["kind"] = kind.api_version, kind.name
            self._sink.apply(change, obj)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise _UnreadableAnswer(
                f"the server sent an event that cannot be read: {error!r}"
            ) from error

    async def _failed(self, error: Error) -> None:
        self._sink.report(error)
        if isinstance(error, UnknownKind):
            await self._api.discovery.wait_for_new_kinds(self._kind.group)
            return
        self._log.warning("cannot watch; will try again", error=str(error))
        early = self._api.reachable_again if isinstance(error, TransportError) else None
        await self._backoff.sleep(getattr(error, "retry_after", None) or 0.0, early)
