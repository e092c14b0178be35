"""Waiting for a cluster to converge."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload

import anyio

from controller.errors import NotFound

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.01  # Most conditions hold almost at once.
_LONGEST_PAUSE_SECONDS = 0.2  # Frequent polling would slow down whatever takes longer.


@overload
async def eventually(check: Callable[[], Awaitable[T | None]], *, timeout: float = 60) -> T: ...
@overload
async def eventually(check: Callable[[], T | None], *, timeout: float = 60) -> T: ...
async def eventually(check: Callable[[], Any], *, timeout: float = 60) -> Any:
    """Call `check`, sync or async, until it returns something truthy, and return that.

    `AssertionError` and `NotFound` mean "not yet"; other errors are raised at once. After `timeout`
    seconds, raises an `AssertionError` that shows the last value or error.
    """
    __tracebackhide__ = True  # pytest then shows the failure at the caller.
    last = "it never returned"
    cause: Exception | None = None
    pause = _FIRST_PAUSE_SECONDS
    with anyio.move_on_after(timeout):
        while True:
            try:
                value = check()
                if inspect.isawaitable(value):
                    value = await value
            except (AssertionError, NotFound) as error:
                last, cause = f"it last raised {type(error).__name__}: {error}", error
            else:
                if value:
                    return value
                last, cause = f"it last returned {value!r}", None
            await anyio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
    name = getattr(check, "__name__", "the check")
    raise AssertionError(f"{name} did not hold within {timeout:g} s: {last}") from cause
