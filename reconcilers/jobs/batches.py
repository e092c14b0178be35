"""Many requests, a few at a time. What is left over waits for the next reconcile."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from typing import TypeVar

from controller import Json
from controller.errors import Error
from reconcilers.jobs.owned import uid_of

T = TypeVar("T")
_REQUESTS_AT_ONCE = 32


async def run_batch(items: Iterable[T], act: Callable[[T], Awaitable[None]]) -> list[Error]:
    """Act on the first few at once. Returns the requests' errors, and raises any other."""
    batch = list(islice(items, _REQUESTS_AT_ONCE))
    results = await asyncio.gather(*map(act, batch), return_exceptions=True) if batch else []
    for result in results:
        if result is not None and not isinstance(result, Error):
            raise result
    return [result for result in results if isinstance(result, Error)]


async def drain_batch(
    pods: dict[str, Json], request: Callable[[Json], Awaitable[object]]
) -> list[Error]:
    """Send a request for each of the first few, and remove those for which it succeeds."""

    async def act(pod: Json) -> None:
        await request(pod)
        del pods[uid_of(pod)]

    return await run_batch(pods.values(), act)
