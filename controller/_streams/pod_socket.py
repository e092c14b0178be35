"""What `exec` and `port_forward` share: finding the pod, and opening a WebSocket to it.

Each message on such a socket begins with one byte, which is the number of its channel.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import aiohttp

from controller._api.server import Api
from controller._http.session import PROTOCOL_HEADER
from controller._objects.identity import ObjectIdentity
from controller._objects.kinds import Json, Kind
from controller.errors import ApiError, Forbidden, NotFound, StreamError, TransportError

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

POD = Kind("v1", "Pod")


@dataclass
class PodAccess:
    api: Api
    websockets: "ApiClient"
    who: ObjectIdentity
    action: str
    """The words after "cannot" in an error message. They include the pod's name."""

    async def read(self) -> Json:
        """The pod as it is now. After the first call, a later pod of its name counts as absent."""
        who = self.who
        if who.kind not in ("", POD.name):
            raise TypeError(f"cannot {self.action}: it is a {who.kind}. Pass one of its pods")
        endpoint = await self.api.discovery.resolve(POD)
        pod = await self.api.find(endpoint, endpoint.scoped(who.key))
        if pod is None:
            cause = "it does not exist. Check its name and namespace"
        elif who.uid not in ("", pod["metadata"]["uid"]):
            cause = "it was deleted, and another pod has taken its name. Read it again"
        else:
            self.who = who._replace(uid=pod["metadata"]["uid"])
            return pod
        raise NotFound(
            f"cannot {self.action}: {cause}",
            code=404,
            reason="NotFound",
            details={"name": who.name},
        )

    @asynccontextmanager
    async def open_socket(
        self,
        subresource: Literal["exec", "portforward"],
        protocols: Sequence[str],
        query: Sequence[tuple[str, str]],
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        endpoint = await self.api.discovery.resolve(POD)
        connecting = await self.websockets.call_api(
            endpoint.path(*self.who.key, subresource),
            "GET",
            query_params=list(query),
            header_params={PROTOCOL_HEADER: ",".join(protocols)},
            _preload_content=False,
        )
        async with AsyncExitStack() as stack:
            try:
                socket = await stack.enter_async_context(connecting)
            except (ApiError, TransportError) as error:
                fix = f". Allow get and create on pods/{subresource}"
                error.args = (f"cannot {self.action}: {error}{fix * isinstance(error, Forbidden)}",)
                raise
            except aiohttp.WSServerHandshakeError as error:
                raise StreamError(
                    f"cannot {self.action}: the WebSocket handshake failed ({error.message}). "
                    "Check that any proxy before the API server lets WebSockets through"
                ) from None
            yield socket


async def receive(socket: aiohttp.ClientWebSocketResponse) -> tuple[int, bytes] | None:
    """The next message's channel and data, or None once the server has closed the socket.

    Raises `aiohttp.ServerDisconnectedError` if the connection broke instead.
    """
    while (message := await socket.receive()).type is aiohttp.WSMsgType.BINARY:
        if message.data:
            return message.data[0], message.data[1:]
    if message.type is not aiohttp.WSMsgType.CLOSE:
        raise aiohttp.ServerDisconnectedError
    return None
