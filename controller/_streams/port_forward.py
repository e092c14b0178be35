"""Forwards a loopback port to a pod's port. Each connection gets its own WebSocket."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import aiohttp
import anyio
import structlog

from controller._api.server import Api
from controller._objects.identity import ObjectIdentity
from controller._streams.api_client import open_api_client
from controller._streams.pod_socket import PodAccess, receive
from controller.errors import Error, StreamError, TransportError

_LOOPBACK = "127.0.0.1"
_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERROR = 0, 1
_PORT_BYTES = 2  # Each channel begins with the port's number.
_MESSAGE_BYTES = 2**15
# Once the local end has stopped sending, the tunnel closes after this much silence, as in
# containerd.
_LINGER_S = 1
_LAST_PORT = 65535


@dataclass
class PortForward:
    """The local end of `Client.port_forward`."""

    host: str
    """Always 127.0.0.1."""
    port: int
    problem: Error | None = None
    """Why the last connection that failed did so. Its peer sees only that it was closed."""


@asynccontextmanager
async def port_forward(
    api: Api, who: ObjectIdentity, port: int, local_port: int
) -> AsyncIterator[PortForward]:
    if not (0 < port <= _LAST_PORT and 0 <= local_port <= _LAST_PORT):
        raise ValueError(f"a port is from 1 to {_LAST_PORT}, and local_port may also be 0")
    async with open_api_client(api, websocket=True) as websockets:
        pod = PodAccess(api, websockets, who, f"forward to port {port} of Pod {who.key}")
        await _require_running(pod)
        async with _listen(pod, port, local_port) as forward:
            yield forward


@asynccontextmanager
async def _listen(pod: PodAccess, port: int, local_port: int) -> AsyncIterator[PortForward]:
    connections: set[asyncio.Task[None]] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            # This checks the UID, because the socket's URL has only the pod's name.
            await _require_running(pod)
            async with pod.open_socket(
                "portforward", [_PROTOCOL], [("ports", str(port))]
            ) as socket:
                await _Tunnel(socket, reader, writer).run(pod.action)
        except Error as error:
            forward.problem = error
            structlog.get_logger().warning("a forwarded connection failed", error=str(error))

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not server.is_serving():  # The connection was accepted just as the block ended.
            writer.close()
            return
        connections.add(task := asyncio.create_task(serve(reader, writer)))
        task.add_done_callback(connections.discard)
        task.add_done_callback(lambda _: writer.close())

    try:
        server = await asyncio.start_server(accept, _LOOPBACK, local_port, start_serving=False)
    except OSError as error:
        raise StreamError(
            f"cannot {pod.action}: cannot listen on {_LOOPBACK}:{local_port} "
            f"({os.strerror(error.errno or 0)}). Leave out local_port to get a free one"
        ) from None
    forward = PortForward(_LOOPBACK, server.sockets[0].getsockname()[1])
    try:
        await server.start_serving()
        yield forward
    except Exception as error:
        if forward.problem and forward.problem is not error:
            error.add_note(f"A forwarded connection had failed: {forward.problem}")
        raise
    finally:
        server.close()
        for task in connections:
            task.cancel()
        if connections:
            with anyio.CancelScope(shield=True):
                await asyncio.wait(connections)


async def _require_running(pod: PodAccess) -> None:
    if (phase := (await pod.read())["status"]["phase"]) != "Running":
        fix = "Use a pod that runs" if phase in ("Succeeded", "Failed") else "Wait until it runs"
        raise StreamError(f"cannot {pod.action}: it is {phase}. {fix}")


class _Tunnel:
    """Copies both ways between a local connection and its WebSocket.

    The protocol cannot tell the pod that the local end has stopped sending. The socket therefore
    stays open for as long as an answer keeps coming, and is then closed as a whole.
    """

    def __init__(
        self,
        socket: aiohttp.ClientWebSocketResponse,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self._socket, self._reader, self._writer = socket, reader, writer
        self._error_output = b""
        self._has_received = False
        self._is_delivering = False

    async def run(self, action: str) -> None:
        is_broken = False
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._send, tasks.cancel_scope)
            try:
                await self._deliver()
            except aiohttp.ServerDisconnectedError:
                is_broken = True
            except OSError:
                pass  # The local end has disconnected, which is not a failure.
            tasks.cancel_scope.cancel()
        if error_output := self._error_output.decode(errors="replace").strip():
            raise StreamError(
                f"cannot {action}: {error_output}. Check that a program listens there"
            )
        if is_broken:
            raise TransportError(f"cannot {action}: the connection broke. Connect again")

    async def _send(self, tunnel: anyio.CancelScope) -> None:
        with suppress(OSError, aiohttp.ClientError):
            while data := await self._reader.read(_MESSAGE_BYTES):
                await self._socket.send_bytes(bytes([_DATA]) + data)
        self._has_received = True
        while self._has_received or self._is_delivering:
            self._has_received = False
            await anyio.sleep(_LINGER_S)
        tunnel.cancel()

    async def _deliver(self) -> None:
        begun: set[int] = set()
        while message := await receive(self._socket):
            channel, data = message
            if channel not in begun:
                begun.add(channel)
                data = data[_PORT_BYTES:]
            if channel == _ERROR:
                self._error_output += data
            else:
                self._is_delivering = True
                self._writer.write(data)
                await self._writer.drain()
                self._is_delivering, self._has_received = False, True
