"""The client's streams to and from a running pod."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from controller._identity import identify
from controller._kinds import Json, Kind
from controller._models import Resource
from controller._reader import Reader, scoped

_POD = Kind("v1", "Pod")
_LOG_IDLE_S = 60  # of silence, from a log that is not followed


class Streams(Reader):
    @asynccontextmanager
    async def read_log(
        self,
        pod: Resource | Json,
        *,
        container: str | None = None,
        follow: bool = False,
        tail: int | None = None,
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """A container's log, in chunks that need not end where lines do.

        `follow` goes on until the container ends, and `tail` starts that many lines from the end.
        """
        who = identify(pod)
        endpoint = await self._api.discovery.resolve(_POD)
        path = endpoint.path(*scoped(endpoint, who.key), "log")
        options = {"container": container, "follow": "true" if follow else None, "tailLines": tail}
        params = {name: str(value) for name, value in options.items() if value is not None}
        idle = None if follow else _LOG_IDLE_S
        async with self._api.transport.stream(path, params=params, deadline=None, idle=idle) as log:
            yield log
