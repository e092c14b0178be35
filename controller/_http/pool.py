"""A pool of connections to the API server: an aiohttp session that sends each request once."""

import asyncio
import math
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from controller._http.credentials import CredentialSet, Headers
from controller._http.proxy import Proxy

# TCP and TLS together get this many seconds, which is client-go's limit for the handshake.
_CONNECT_TIMEOUT = 10
_POOL_IDLE = 30  # This is well under the 90 seconds after which the API server closes a connection.
_KEEPALIVE = (  # A dead peer is noticed after 30 + 3 * 5 s, as with client-go's HTTP/2 pings.
    ("TCP_KEEPIDLE", 30),
    ("TCP_KEEPALIVE", 30),  # This is the name of the same option on macOS.
    ("TCP_KEEPINTVL", 5),
    ("TCP_KEEPCNT", 3),
)


@dataclass(frozen=True)
class ServerRoute:
    """How the server is reached."""

    url: URL
    tls_server_name: str | None
    proxy: Proxy | None
    headers: Mapping[str, str]
    """These are sent with every request."""


class HttpRequest(NamedTuple):
    method: str
    target: str
    """The path below the server's URL, with its query. It is percent-encoded already."""
    headers: Headers
    body: bytes | None = None
    until: float | None = None
    """The loop time by which the whole answer must have arrived."""
    idle: float | None = None
    """The longest silence, in seconds."""
    check: Callable[[], None] | None = None
    """Runs just before the request is written, and may raise to keep it from being sent."""
    read_buffer: int | None = None
    """The buffer's size in bytes. The answer's `readline` takes lines of up to twice that."""


class ConnectionPool:
    def __init__(self, route: ServerRoute, limit: int) -> None:
        """A `limit` of 0 means any number of connections."""
        self._server, self._tls_server_name = str(route.url).rstrip("/"), route.tls_server_name
        self._now = asyncio.get_running_loop().time
        self._proxy_headers = route.proxy.headers if route.proxy else None
        headers = dict(route.headers)
        if route.url.scheme == "http":
            self._tls_server_name = None
            # Without a TLS tunnel, the proxy reads each request.
            headers |= self._proxy_headers or {}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=limit, keepalive_timeout=_POOL_IDLE, socket_factory=_keepalive_socket
            ),
            headers=headers,
            proxy=route.proxy.url if route.proxy else None,
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=(_send_once,),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def send(self, request: HttpRequest, identity: CredentialSet) -> aiohttp.ClientResponse:
        """Returns once the answer's headers are there. The caller reads it whole, or closes it."""
        method, target, headers, body, until, idle, check, read_buffer = request
        if " " in target or not "".join([target, *(value for _, value in headers)]).isprintable():
            raise ValueError("a path, a name or a header of the request holds a control character")
        left = None if until is None else until - self._now()
        if left is not None and left <= 0:
            raise TimeoutError  # aiohttp would take a timeout of zero to mean no limit.
        checked = _CheckedBody(body or b"", check) if check else None
        try:
            return await self._session.request(
                method,
                URL(self._server + target, encoded=True),
                headers=headers + identity.headers,
                data=checked or body,
                ssl=identity.tls or True,
                server_hostname=self._tls_server_name,
                proxy_headers=self._proxy_headers,
                allow_redirects=False,
                read_bufsize=read_buffer,
                timeout=aiohttp.ClientTimeout(
                    total=left,
                    sock_connect=_CONNECT_TIMEOUT,
                    sock_read=idle,
                    ceil_threshold=math.inf,
                ),
            )
        except _DoNotRepeat as wrapper:
            failure = wrapper.error
        except aiohttp.ClientError as error:
            failure = error
        raise checked.refusal if checked and checked.refusal else failure


class _DoNotRepeat(Exception):
    def __init__(self, error: Exception) -> None:
        self.error = error


async def _send_once(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Hides from the session the errors after which it would repeat a PUT or a DELETE.

    If the first one had landed, the second would come back as Conflict or NotFound.
    """
    try:
        return await handler(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _DoNotRepeat(error) from None


class _CheckedBody(aiohttp.Payload):
    """Runs a check at the last moment: aiohttp holds the headers back until the body is written.

    A middleware would be too early. After it a request may still wait for a connection, and for
    its turn on an event loop that something else has blocked.
    """

    refusal: Exception | None = None

    def __init__(self, body: bytes, check: Callable[[], None]) -> None:
        super().__init__(body, content_type="application/json")
        self._bytes, self._check = body, check

    @property
    def size(self) -> int:
        return len(self._bytes)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self._bytes.decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        try:
            self._check()
        except Exception as error:
            # The error is kept, because aiohttp reports it only as a broken connection.
            self.refusal = error
            raise
        await writer.write(self._bytes)


def _keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, _ = address
    sock = socket.socket(family, kind, protocol)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE:
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock
