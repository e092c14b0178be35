"""Requests over aiohttp's connector and parser, without its session.

The session's cookies, redirects, payload types and task for each body take a quarter of a small
operator's CPU. It also repeats a PUT or DELETE whose connection broke, so that a write that had
succeeded would come back as Conflict or NotFound.
"""

import asyncio
import math
import socket
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from multidict import MultiMapping
from yarl import URL

from controller._http.credentials import Headers
from controller._http.proxy import Proxy

_CONNECT_TIMEOUT = 10  # seconds for TCP and TLS together; client-go's limit for the handshake
_CLOCK_SLACK = 0.01  # seconds by which a timer may be early
_POOL_IDLE = 30  # seconds; well under the 90 after which the API server closes a connection
_KEEPALIVE = (  # a dead peer is noticed after 30 + 3 * 5 s, as with client-go's HTTP/2 pings
    ("TCP_KEEPIDLE", 30),
    ("TCP_KEEPALIVE", 30),  # the same, on macOS
    ("TCP_KEEPINTVL", 5),
    ("TCP_KEEPCNT", 3),
)


@dataclass(frozen=True)
class Route:
    """How the server is reached."""

    url: URL
    tls_server_name: str | None
    proxy: Proxy | None
    headers: Mapping[str, str]
    """For every request."""


class Reply:
    """Holds a connection until `close`. Reading fails with TimeoutError from `until` on."""

    status: int
    headers: MultiMapping[str]
    content: aiohttp.StreamReader

    def __init__(self, connection: Connection, until: float | None) -> None:
        self._connection = connection
        self._begun = self._expired = False
        self._timer = until and asyncio.get_running_loop().call_at(until, self._expire)

    async def begin(self, protocol: ResponseHandler) -> None:
        message, content = await protocol.read()
        while 100 <= message.code < 200:  # informational: the answer is still to come
            message, content = await protocol.read()
        self.status, self.headers, self.content = message.code, message.headers, content
        self._begun = True
        if self._expired:  # in the very turn in which the headers came
            self._expire()

    def close(self) -> None:
        """The connection serves again only if the answer has been read whole."""
        if self._timer:
            self._timer.cancel()
        if self._begun and self.content.at_eof():
            self._connection.release()
        else:
            self._connection.close()

    def _expire(self) -> None:
        self._expired = True
        awaited = self.content if self._begun else self._connection.protocol
        if awaited is not None and not awaited.is_eof():
            awaited.set_exception(TimeoutError())


class Pool:
    def __init__(
        self, route: Route, limit: int, before_write: Callable[[], None] | None = None
    ) -> None:
        """A `limit` of 0 is none. `before_write` may raise to keep a write from being sent."""
        self._route, self._before_write = route, before_write
        self._loop = asyncio.get_running_loop()
        self._connector = aiohttp.TCPConnector(
            limit=limit, keepalive_timeout=_POOL_IDLE, socket_factory=_keepalive_socket
        )
        self._destination: tuple[ssl.SSLContext | None, aiohttp.ClientRequest] | None = None
        self._prefix = route.url.raw_path.rstrip("/")
        headers = {"Host": route.url.host_port_subcomponent or "", **route.headers}
        if route.proxy and route.url.scheme == "http":  # no tunnel: the proxy reads each request
            self._prefix = str(route.url.origin()) + self._prefix
            headers |= route.proxy.headers
        self._header_lines = [f"{name}: {value}" for name, value in headers.items()]

    async def aclose(self) -> None:
        await self._connector.close()

    async def send(
        self,
        method: str,
        target: str,
        headers: Headers,
        body: bytes | None,
        tls: ssl.SSLContext | None,
        until: float | None,
        idle: float | None,
    ) -> Reply:
        """Returns once the answer's headers are there. `idle` is the longest silence."""
        request = self._head(method, target, headers, body) + (body or b"")
        connection = await self._connect(tls, until)
        protocol, transport = connection.protocol, connection.transport
        reply = Reply(connection, until)
        try:
            if protocol is None or transport is None or transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            # The last moment: until here a request may wait for a retry, a login or a connection.
            if self._before_write and method != "GET":
                self._before_write()
            protocol.set_response_params(read_until_eof=True, read_timeout=idle)
            transport.write(request)
            if idle:
                protocol.start_timeout()
            await reply.begin(protocol)
        except BaseException:
            reply.close()
            raise
        return reply

    def _head(self, method: str, target: str, headers: Headers, body: bytes | None) -> bytes:
        lines = [f"{method} {self._prefix}{target} HTTP/1.1", *self._header_lines]
        lines += map(": ".join, headers)
        if body is not None:
            lines.append(f"Content-Length: {len(body)}")
        if " " in target or not "".join(lines).isprintable():
            raise ValueError("a path, a name or a header of the request holds a control character")
        return "\r\n".join((*lines, "", "")).encode()

    async def _connect(self, tls: ssl.SSLContext | None, until: float | None) -> Connection:
        if self._destination is None or self._destination[0] is not tls:
            self._destination = tls, self._describe(tls)
        left = None if until is None else until - self._loop.time()
        if left is not None and left <= 0:
            raise TimeoutError  # to aiohttp, no time left means no limit
        limits = aiohttp.ClientTimeout(
            connect=left, sock_connect=_CONNECT_TIMEOUT, ceil_threshold=math.inf
        )
        try:
            return await self._connector.connect(self._destination[1], [], limits)
        except TimeoutError as error:
            if until is not None and self._loop.time() > until - _CLOCK_SLACK:
                raise  # it may only have waited for its turn
            raise aiohttp.ConnectionTimeoutError from error

    def _describe(self, tls: ssl.SSLContext | None) -> aiohttp.ClientRequest:
        """The connector takes a request, and reads from it only where to connect."""
        route = self._route
        return aiohttp.ClientRequest(
            "GET",
            route.url,
            loop=self._loop,
            ssl=tls or True,
            server_hostname=route.tls_server_name if tls else None,
            proxy=route.proxy.url if route.proxy else None,
            proxy_headers=route.proxy.headers if route.proxy else None,
        )


def _keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, _ = address
    sock = socket.socket(family, kind, protocol)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE:
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock
