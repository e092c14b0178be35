"""The part of a kubelet's HTTPS API that `kubectl logs` reaches, through the API server."""

import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from aiohttp import web

from controller._objects.kinds import Key
from controller.testing._kubelet.lifecycle import PodLifecycle
from controller.testing._kubelet.logs import ContainerLog, ContainerLogLine


@asynccontextmanager
async def serve_logs(
    listener: socket.socket, directory: Path, find: Callable[[Key], PodLifecycle | None]
) -> AsyncIterator[None]:
    async def logs(request: web.Request) -> web.StreamResponse:
        path = request.match_info
        key = Key(path["namespace"], path["pod"])
        previous = request.query.get("previous") == "true"
        return await _stream(request, _log(find(key), key, path["container"], previous=previous))

    async def anything_else(request: web.Request) -> web.StreamResponse:
        raise web.HTTPBadRequest(text="the sandbox's nodes serve only logs")

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(directory / "kubelet.pem")
    tls.load_verify_locations(directory / "kubelet-ca.crt")
    tls.verify_mode = ssl.CERT_REQUIRED
    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", logs)
    app.router.add_route("*", "/{path:.*}", anything_else)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


def _log(life: PodLifecycle | None, key: Key, name: str, *, previous: bool) -> ContainerLog:
    """Find a container's log. The errors are a real kubelet's, because clients match on them."""
    where = f'container "{name}" in pod "{key.name}"'
    containers = life.containers if life else []
    container = next((each for each in containers if each.spec["name"] == name), None)
    if container is None or container.current is None:
        reason = "PodInitializing" if container else "ContainerCreating"
        raise web.HTTPBadRequest(text=f"{where} is waiting to start: {reason}")
    if not previous or container.backing_off:
        return container.current.log
    if container.previous is None:
        raise web.HTTPBadRequest(text=f"previous terminated {where} not found")
    return container.previous.log


async def _stream(request: web.Request, log: ContainerLog) -> web.StreamResponse:
    query = request.query  # The API server has already validated the query.
    since = _since(query)
    stamped = query.get("timestamps") == "true"
    tail = int(query["tailLines"]) if "tailLines" in query else None
    room = int(query["limitBytes"]) if "limitBytes" in query else None
    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    with suppress(ConnectionError):  # The reader may have disconnected.
        await response.prepare(request)
        async for lines in log.read(tail=tail, follow=query.get("follow") == "true"):
            data = b"".join(_render(line, stamped) for line in lines if line.time >= since)
            await response.write(data[:room])
            if room is not None and (room := room - len(data)) <= 0:
                break
    return response


def _since(query: Mapping[str, str]) -> float:
    if "sinceSeconds" in query:
        return time.time() - int(query["sinceSeconds"])
    return datetime.fromisoformat(query["sinceTime"]).timestamp() if "sinceTime" in query else 0


def _render(line: ContainerLogLine, stamped: bool) -> bytes:
    if not stamped:
        return line.text
    return (
        f"{datetime.fromtimestamp(line.time, UTC):%Y-%m-%dT%H:%M:%S.%f}000Z ".encode() + line.text
    )
