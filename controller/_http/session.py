"""What kubernetes-asyncio is given in place of its aiohttp session.

Its own session reads certificates once, cannot renew a refused token, and repeats writes. This one
hands each request to our transport, so that there is one set of rules for all of them.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from weakref import WeakSet

import aiohttp
import anyio
from yarl import URL

from controller._http.pool import HttpRequest

# kubernetes-asyncio looks for this header in lower case.
PROTOCOL_HEADER = "sec-websocket-protocol"
# This is kubernetes-asyncio's own size in bytes. Its Watch reads each object as one line.
_READ_BUFFER = 2**21
_UPGRADE_TIMEOUT = 60  # This is the usual timeout of a request, in seconds.
# A peer that has stopped reading never confirms, so a close waits only this many seconds.
_CLOSE_TIMEOUT = 1


class ForwardingSession:
    """Has the three methods of `aiohttp.ClientSession` that kubernetes-asyncio calls."""

    def __init__(
        self,
        server: str,
        user_agent: str,
        forward: Callable[[HttpRequest], Awaitable[aiohttp.ClientResponse]],
    ) -> None:
        self.server, self.user_agent = server.rstrip("/"), user_agent
        self._forward = forward
        self._responses: WeakSet[aiohttp.ClientResponse] = WeakSet()
        self._is_closed = False

    async def request(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str],
        timeout: aiohttp.ClientTimeout,
        data: str | bytes | None = None,
    ) -> aiohttp.ClientResponse:
        if self._is_closed:
            raise RuntimeError("this ApiClient is closed: use it inside its `async with`")
        if not url.startswith(f"{self.server}/"):
            raise ValueError(f"this ApiClient has credentials for {self.server}, and no other host")
        request = HttpRequest(
            method,
            url.removeprefix(self.server),
            tuple(headers.items()),
            data.encode() if isinstance(data, str) else data,
            asyncio.get_running_loop().time() + timeout.total if timeout.total else None,
            timeout.sock_read,
            read_buffer=_READ_BUFFER,
        )
        response = await self._forward(request)
        self._responses.add(response)
        return response

    @asynccontextmanager
    async def ws_connect(
        self, url: str, *, headers: Mapping[str, str], heartbeat: float | None = None
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        http_url = "http" + url.removeprefix("ws")

        async def forward_handshake(
            request: aiohttp.ClientRequest, _: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            limit = aiohttp.ClientTimeout(total=_UPGRADE_TIMEOUT)
            return await self.request("GET", http_url, headers=request.headers, timeout=limit)

        # This session opens no connection. It only speaks the WebSocket protocol over ours.
        async with aiohttp.ClientSession(
            middlewares=(forward_handshake,), timeout=aiohttp.ClientTimeout()
        ) as session:
            socket = await session.ws_connect(
                URL(url, encoded=True),
                headers={name: value for name, value in headers.items() if name != PROTOCOL_HEADER},
                protocols=headers[PROTOCOL_HEADER].split(","),
                heartbeat=heartbeat,
            )
            try:
                yield socket
            finally:
                with anyio.move_on_after(_CLOSE_TIMEOUT):
                    await socket.close()

    async def close(self) -> None:
        """Close the responses that are still being read. The transport owns the connections."""
        self._is_closed = True
        for response in list(self._responses):
            response.close()
