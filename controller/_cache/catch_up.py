"""A request that a reflector prove that it has missed nothing.

A watch that lags, or whose connection has died in silence, looks like one of a quiet collection.
So the reflector drops it, and opens a brief one from the same version. Once the server has ended
that one in good order, every change that the server knew of at the request has been delivered.
Unlike a new list, this costs no more for a large collection than for a small one.
"""

import asyncio

import anyio


class CatchUp:
    def __init__(self) -> None:
        self._done: asyncio.Event | None = None
        self._watch: anyio.CancelScope | None = None

    def request(self) -> asyncio.Event:
        """Returns an event that is set once the reflector has caught up."""
        self._done = asyncio.Event()
        if self._watch:
            self._watch.cancel()
        return self._done

    @property
    def is_pending(self) -> bool:
        return self._done is not None

    def scope_of_watch(self) -> anyio.CancelScope:
        """A request cancels it, because a watch that was opened earlier proves nothing."""
        self._watch = anyio.CancelScope()
        return self._watch

    def finish(self) -> None:
        if self._done:
            self._done.set()
        self._done = None
