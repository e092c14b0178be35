"""Runs a command on a client."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import anyio

from controller import logs
from moorage.client import AsyncClient

T = TypeVar("T")


def run(
    kubeconfig: Path | None,
    context: str | None,
    namespace: str | None,
    command: Callable[[AsyncClient], Awaitable[T]],
) -> T:
    logs.configure("warn", "console")

    async def connected() -> T:
        async with AsyncClient(namespace, kubeconfig=kubeconfig, context=context) as client:
            return await command(client)

    return anyio.run(connected)
