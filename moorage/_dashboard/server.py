"""Listens on loopback, and opens the browser."""

import os
import secrets
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from aiohttp import web

from controller import logs
from controller.errors import Error
from moorage._dashboard.api import DashboardApi
from moorage._dashboard.cache import watching
from moorage._dashboard.guard import guard
from moorage.client import AsyncClient
from moorage.client._client import cluster_of

_STATIC = Path(__file__).with_name("static")
_CLOSE_S = 0.2  # A log that is being followed would never end by itself.


async def serve(client: AsyncClient, port: int, *, open_browser: bool) -> None:
    # The page reports an outage. Each watch's warnings would push the address off the screen.
    logs.configure("error", "console")
    async with listening(client, port) as address:
        print(f"The dashboard is at {address}", flush=True)
        print("Whoever has that address on this machine acts as you. Ctrl-C stops it.", flush=True)
        with TemporaryDirectory(prefix="moorage-") as folder:
            if open_browser:
                await anyio.to_thread.run_sync(_open, address, Path(folder), abandon_on_cancel=True)
            await anyio.sleep_forever()


@asynccontextmanager
async def listening(client: AsyncClient, port: int = 0) -> AsyncIterator[str]:
    """Yields the address, with its token. The port 0 stands for any that is free."""
    token, app = secrets.token_hex(16), web.Application()

    async def index(request: web.Request) -> web.StreamResponse:
        return web.FileResponse(_STATIC / "index.html")

    async def add_slash(request: web.Request) -> web.StreamResponse:
        raise web.HTTPFound(f"/{token}/")

    async with watching(cluster_of(client)) as cache:
        guard(app, token)
        app.router.add_get(f"/{token}", add_slash)
        app.router.add_get(f"/{token}/", index)
        app.router.add_static(f"/{token}/static", _STATIC)
        app.add_subapp(f"/{token}/api", DashboardApi(client, cache).application())
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=_CLOSE_S
        )
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, "127.0.0.1", port).start()
            except OSError as error:
                cause, fix = os.strerror(error.errno or 0), "Choose another --port, or give none"
                raise Error(f"cannot listen on the port {port} ({cause}). {fix}") from None
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/{token}/"
        finally:
            with anyio.CancelScope(shield=True):
                await runner.cleanup()


def _open(address: str, private_folder: Path) -> None:
    """A browser's arguments are visible to every user of the machine, so a file holds the token."""
    page = private_folder / "dashboard.html"
    page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={address}">')
    webbrowser.open(page.as_uri())
