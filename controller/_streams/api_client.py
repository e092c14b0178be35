"""Clients of kubernetes-asyncio that send their requests through our transport."""

import asyncio
import copy
import importlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, cast

import aiohttp

from controller._api.server import Api

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient


@asynccontextmanager
async def open_api_client(api: Api, *, websocket: bool = False) -> AsyncIterator["ApiClient"]:
    session = api.transport.session()
    if websocket not in api.blank_api_clients:
        api.blank_api_clients[websocket] = await _blank_client(websocket=websocket)
    # A new client would block the event loop for 30 ms, to read certificates that it never uses.
    client = copy.copy(api.blank_api_clients[websocket])
    client.configuration = copy.deepcopy(client.configuration)
    client.configuration.host = session.server
    client.default_headers = {"User-Agent": session.user_agent}
    client.rest_client = copy.copy(client.rest_client)
    client.rest_client.pool_manager = cast(aiohttp.ClientSession, session)
    async with client:
        yield client


async def _blank_client(*, websocket: bool) -> "ApiClient":
    # The import takes over half a second, so a thread does it while probes and renewals go on.
    await asyncio.to_thread(importlib.import_module, "kubernetes_asyncio.stream")
    from kubernetes_asyncio.client import ApiClient, Configuration
    from kubernetes_asyncio.stream import WsApiClient

    client = (WsApiClient if websocket else ApiClient)(Configuration())
    await client.close()
    return client
