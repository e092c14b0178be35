"""The request to stop a manager, and the first error among its tasks."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import anyio
import structlog

from controller._reconcile.routing import is_task_cancelled
from controller.errors import LeadershipLost

Runnable = Callable[[], Awaitable[None]]


class Shutdown:
    def __init__(self) -> None:
        self.requested = asyncio.Event()
        self.failure: Exception | None = None
        """The error that `Manager.run` will raise."""
        self.on_leadership_lost: Callable[[], None] = lambda: None
        self._interruptible: anyio.CancelScope | None = None

    @property
    def has_lost_leadership(self) -> bool:
        return isinstance(self.failure, LeadershipLost)

    def request(self) -> None:
        self.requested.set()
        if self._interruptible:
            self._interruptible.cancel()

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """A block that a request to stop cancels at once, with no grace period."""
        with anyio.CancelScope() as self._interruptible:
            yield

    async def supervise(self, task: Runnable) -> None:
        """Run a task. If it fails, record its error and begin a graceful shutdown."""
        try:
            await task()
        except Exception as error:
            self.fail(error)
        except asyncio.CancelledError:
            if is_task_cancelled():
                raise
            self.fail(RuntimeError(f"{task!r} awaited something that was cancelled"))

    def fail(self, error: Exception) -> None:
        cause = unwrap_group(error)
        # Several workers can each raise LeadershipLost. One of those errors is enough.
        while isinstance(cause, ExceptionGroup) and cause.split(LeadershipLost)[1] is None:
            cause = cause.exceptions[0]
        if isinstance(cause, LeadershipLost):
            self.on_leadership_lost()
            if self.has_lost_leadership:
                return
        if self.failure is None and isinstance(cause, Exception):
            self.failure = cause
        else:  # `Manager.run` can raise only the first error.
            structlog.get_logger().error("failed while stopping", error=repr(cause))
        self.request()


def unwrap_group(error: BaseException) -> BaseException:
    """The error inside groups that each hold only one."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
