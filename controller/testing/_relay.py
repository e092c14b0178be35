"""A proxy between a manager and a real API server that injects faults."""

import asyncio
import random
import secrets
from collections import Counter
from collections.abc import Collection
from contextlib import AsyncExitStack, suppress
from enum import StrEnum
from typing import Any, Self

import aiohttp
from aiohttp import web
from yarl import URL

from controller._http import Connection
from controller._http.credentials import Credentials
from controller._http.kubeconfig import find_profile

# This many bytes exceed the API server's own limit, so that the server does the refusing.
_LARGEST_BODY = 16 * 2**20
_FORWARDED = ("Accept", "Content-Type", "User-Agent")
_RETURNED = ("Content-Type", "Retry-After", "Warning")
_LONGEST_DELAY_S = 2.0


class Fault(StrEnum):
    DROP_BEFORE = "drop before"
    """The connection breaks, and the server never gets the request."""
    DROP_AFTER = "drop after"
    """The server acts, and the connection breaks before the answer."""
    SILENCE = "silence"
    """Nothing comes for `silence` seconds, and then the connection breaks."""
    DELAY_WATCH = "delay watch"
    """A batch of events, and so all that follow it, comes up to 2 s late."""
    CUT_WATCH = "cut watch"
    """A watch breaks in the middle of an event."""
    UNAUTHORIZED = "401"
    CONFLICT = "409"
    EXPIRED = "410"
    TOO_MANY_REQUESTS = "429"
    ERROR_BEFORE = "503"
    ERROR_AFTER = "504"
    """The server acts, and the answer says that it timed out."""


_REASONS = {
    Fault.UNAUTHORIZED: "Unauthorized",
    Fault.CONFLICT: "Conflict",
    Fault.EXPIRED: "Expired",
    Fault.TOO_MANY_REQUESTS: "TooManyRequests",
    Fault.ERROR_BEFORE: "ServiceUnavailable",
    Fault.ERROR_AFTER: "Timeout",
}
# Each fault is injected only where a real server or network could cause it.
_OF_EVENTS = frozenset({Fault.DELAY_WATCH, Fault.CUT_WATCH, Fault.SILENCE})
_OF_ANY_REQUEST = frozenset(Fault) - {
    *(Fault.DELAY_WATCH, Fault.CUT_WATCH, Fault.CONFLICT, Fault.EXPIRED)
}


class _Connector(aiohttp.TCPConnector):
    """Finishes a handshake even if the manager hangs up meanwhile, and then sends nothing.

    Cancelled just as one ends, uvloop writes to the closed socket and reports that to the loop's
    exception handler, which fails whatever test is running.
    """

    async def connect(self, *args: Any, **options: Any) -> aiohttp.connector.Connection:
        connecting = asyncio.create_task(super().connect(*args, **options))
        try:
            return await asyncio.shield(connecting)
        except asyncio.CancelledError:
            connecting.add_done_callback(_discard)
            raise


def _discard(connecting: asyncio.Task[aiohttp.connector.Connection]) -> None:
    if not (connecting.cancelled() or connecting.exception()):
        connecting.result().close()


class Relay:
    """Use it in `async with`, and give a manager its `connection`. It listens on loopback.

    Args:
        upstream: The API server, and as whom to speak to it.
        rate: The share of requests, and of batches of watch events, that meet a fault.
        faults: Which ones, each as likely as the others.
        seed: The same requests in the same order meet the same faults.
        silence: How long `Fault.SILENCE` lasts, in seconds.
    """

    def __init__(
        self,
        upstream: Connection,
        *,
        rate: float = 0.0,
        faults: Collection[Fault] = tuple(Fault),
        seed: int = 0,
        silence: float = 5.0,
    ) -> None:
        self.rate, self.faults = rate, faults
        self.caused: Counter[Fault] = Counter()
        self.writes = 0
        """The number of writes so far, not counting Events and dry runs."""
        self.crashed = asyncio.Event()
        self._upstream, self._silence = upstream, silence
        self._random = random.Random(seed)
        self._crash_at: tuple[int, bool] | None = None
        # Without a secret path, any local user could borrow the credentials.
        self._prefix = f"/{secrets.token_hex(16)}"
        self._exit = AsyncExitStack()

    def crash_at(self, write: int, *, after: bool) -> None:
        """Block all requests from this write on, counting from 1, as if the manager had died.

        With `after`, that write is the last to reach the server. Then `crashed` is set.
        """
        # For a past write, every request would hang and `crashed` would never be set.
        if write <= self.writes:
            raise ValueError(
                f"cannot crash at write {write}: the next is {self.writes + 1}. "
                "Count on from `relay.writes`"
            )
        self._crash_at = write, after

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            profile = await asyncio.to_thread(find_profile, self._upstream)
            self._server, self._credentials = str(profile.url).rstrip("/"), Credentials(profile)
            await self._credentials.load()
            self._session = await stack.enter_async_context(
                aiohttp.ClientSession(
                    connector=_Connector(limit=0), timeout=aiohttp.ClientTimeout()
                )
            )
            app = web.Application(client_max_size=_LARGEST_BODY)
            app.router.add_route("*", self._prefix + "/{path:.*}", self._handle)
            runner = web.AppRunner(
                app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True
            )
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            port = runner.addresses[0][1]
            self.connection = Connection(server=f"http://127.0.0.1:{port}{self._prefix}")
            self._exit = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._exit.aclose()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        body, is_watch = await request.read(), request.query.get("watch") == "true"
        is_last = False
        if self._is_dead:
            return await self._hang()
        if _is_write(request):
            self.writes += 1
            is_last = self._is_dead
            if self._crash_at == (self.writes, False):
                return await self._hang(crash=True)
        special = [Fault.EXPIRED] if is_watch else [Fault.CONFLICT] * _is_write(request)
        fault = None if is_last else self._draw({*_OF_ANY_REQUEST, *special})
        if fault is Fault.SILENCE:
            await asyncio.sleep(self._silence)
        if fault not in (None, Fault.DROP_AFTER, Fault.ERROR_AFTER):
            return _inject_fault(request, fault)
        try:
            async with await self._forward(request, body) as answer:
                headers = [(k, v) for k, v in answer.headers.items() if k in _RETURNED]
                if is_watch and answer.ok and not fault:
                    return await self._stream(request, answer, web.StreamResponse(headers=headers))
                content = b"" if is_watch and answer.ok else await answer.read()
        except aiohttp.ClientError:
            return _inject_fault(request, Fault.DROP_BEFORE)
        if is_last:
            return await self._hang(crash=True)
        if fault:
            return _inject_fault(request, fault)
        return web.Response(status=answer.status, headers=headers, body=content)

    @property
    def _is_dead(self) -> bool:
        return self._crash_at is not None and self.writes >= self._crash_at[0]

    async def _hang(self, *, crash: bool = False) -> web.StreamResponse:
        if crash:
            self.crashed.set()
        return await asyncio.Future()

    async def _forward(self, request: web.Request, body: bytes) -> aiohttp.ClientResponse:
        identity = self._credentials.current
        headers = [(name, request.headers[name]) for name in _FORWARDED if name in request.headers]
        url = URL(self._server + request.raw_path.removeprefix(self._prefix), encoded=True)
        return await self._session.request(
            request.method,
            url,
            data=body or None,
            headers=[*headers, *identity.headers],
            ssl=identity.tls or True,
            allow_redirects=False,
        )

    async def _stream(
        self, request: web.Request, answer: aiohttp.ClientResponse, reply: web.StreamResponse
    ) -> web.StreamResponse:
        with suppress(ConnectionError):
            await reply.prepare(request)
            async for chunk in answer.content.iter_any():
                match fault := self._draw(_OF_EVENTS):
                    case Fault.DELAY_WATCH:
                        await asyncio.sleep(self._random.uniform(0, _LONGEST_DELAY_S))
                    case Fault.SILENCE:
                        await asyncio.sleep(self._silence)
                        return _inject_fault(request, fault)
                    case Fault.CUT_WATCH:
                        await reply.write(chunk[: len(chunk) // 2])
                        return _inject_fault(request, fault)
                await reply.write(chunk)
        return reply

    def _draw(self, possible: Collection[Fault]) -> Fault | None:
        choices = [fault for fault in Fault if fault in possible and fault in self.faults]
        if not choices or self._random.random() >= self.rate:
            return None
        self.caused[fault := self._random.choice(choices)] += 1
        return fault


def _is_write(request: web.Request) -> bool:
    """Whether a request changes state that matters. A review is a POST, but changes nothing."""
    is_aside = any(
        f"/apis/{group}.k8s.io/" in request.path
        for group in ("events", "authentication", "authorization")
    )
    return request.method != "GET" and "dryRun" not in request.query and not is_aside


def _inject_fault(request: web.Request, fault: Fault | None) -> web.StreamResponse:
    if fault not in _REASONS:
        if request.transport:
            request.transport.abort()
        return web.Response()
    code, reason = int(fault), _REASONS[fault]
    status = {"kind": "Status", "code": code, "reason": reason, "message": f"relay: {reason}"}
    headers = {"Retry-After": "1"} if fault is Fault.TOO_MANY_REQUESTS else {}
    return web.json_response(status, status=code, headers=headers)
