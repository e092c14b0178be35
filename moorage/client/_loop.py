"""An event loop in a thread of its own, since a notebook's thread already runs one."""

import asyncio
import threading
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent import futures
from contextlib import AbstractAsyncContextManager, suppress
from typing import ParamSpec, TypeVar

import anyio
from anyio.from_thread import BlockingPortal

from controller.errors import Error

P = ParamSpec("P")
T = TypeVar("T")

_WAKE_S = 0.1
_CLOSED = "the client is closed, or is that of a parent process. Make a new Client"


class LoopThread:
    """Holds `resource` open until `close`, or until it is collected or the program exits."""

    def __init__(self, resource: AbstractAsyncContextManager[object]) -> None:
        opened: futures.Future[tuple[BlockingPortal, asyncio.AbstractEventLoop]] = futures.Future()
        self._thread = threading.Thread(
            target=anyio.run, args=(_hold, resource, opened), name="moorage", daemon=True
        )
        self._thread.start()
        self._portal, loop = opened.result()
        self.close = weakref.finalize(self, _close, self._portal, loop, self._thread)

    def call(self, function: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
        """Ctrl-C cancels the call, and is raised once the call has cleaned up."""
        if not self._thread.is_alive():
            raise Error(_CLOSED)
        has_ended = threading.Event()

        async def run() -> T:
            try:
                return await function(*args, **kwargs)
            finally:
                has_ended.set()

        future = self._portal.start_task_soon(run)
        try:
            _wait_for(future)
        except BaseException:
            future.cancel()
            has_ended.wait()
            raise
        if future.cancelled():
            raise Error(_CLOSED)
        return future.result()

    def iterate(self, items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
        """The loop closes `items` once nothing refers to it, as it does any async generator."""
        with suppress(StopAsyncIteration):
            while True:
                yield self.call(items.__anext__)


def _wait_for(future: futures.Future[T]) -> None:
    """It wakes now and then, because not every kind of interrupt can end the wait for a lock.

    Under `asyncio.run`, for one, the first Ctrl-C raises nothing and cancels the calling task.
    """
    before = _cancellations()
    while not future.done():
        futures.wait([future], _WAKE_S)
        if _cancellations() > before:
            raise asyncio.CancelledError


def _cancellations() -> int:
    with suppress(RuntimeError):  # This thread runs no loop.
        if task := asyncio.current_task():
            return task.cancelling()
    return 0


async def _hold(
    resource: AbstractAsyncContextManager[object],
    opened: futures.Future[tuple[BlockingPortal, asyncio.AbstractEventLoop]],
) -> None:
    """anyio's `start_blocking_portal` would make a forked process hang when it exits."""
    try:
        async with resource, BlockingPortal() as portal:
            opened.set_result((portal, asyncio.get_running_loop()))
            await portal.sleep_until_stopped()
    except Exception as error:
        if opened.done():
            raise
        opened.set_exception(error)


def _close(
    portal: BlockingPortal, loop: asyncio.AbstractEventLoop, thread: threading.Thread
) -> None:
    if thread.is_alive():  # A forked process lacks the thread.
        asyncio.run_coroutine_threadsafe(portal.stop(cancel_remaining=True), loop)
        if thread is not threading.current_thread():  # The garbage collector runs in any thread.
            thread.join()
