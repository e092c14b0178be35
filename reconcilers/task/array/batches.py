"""An array's requests, a few at a time. What is left over waits for the next reconcile."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from itertools import islice
from typing import TypeVar

from controller import Client, Json
from controller.errors import Error
from reconcilers.task.array import finalizer
from reconcilers.task.array.sweep import Sweep

T = TypeVar("T")
_REQUESTS_AT_ONCE = 32


async def each(items: Iterable[T], act: Callable[[T], Awaitable[None]]) -> list[Error]:
    """The first few, side by side. Returns the requests' errors, and raises any other."""
    batch = list(islice(items, _REQUESTS_AT_ONCE))
    results = await asyncio.gather(*map(act, batch), return_exceptions=True) if batch else []
    for result in results:
        if result is not None and not isinstance(result, Error):
            raise result
    return [result for result in results if isinstance(result, Error)]


async def tidy(sweep: Sweep, client: Client, now: float) -> list[Error]:
    """Do some of the sweep's chores."""

    async def work_off(
        pods: dict[str, Json], request: Callable[[Json], Awaitable[object]]
    ) -> list[Error]:
        async def act(pod: Json) -> None:
            await request(pod)
            del pods[pod["metadata"]["uid"]]

        return await each(pods.values(), act)

    delete = partial(client.delete, missing_ok=True)
    return [
        *await work_off(sweep.to_unpin, partial(finalizer.remove, client=client)),
        *await work_off(sweep.to_delete, delete),
        *await work_off(sweep.to_force, partial(delete, grace_period=0)),
        *(await work_off(sweep.spent, delete) if sweep.clear_at(now) <= now else ()),
    ]
