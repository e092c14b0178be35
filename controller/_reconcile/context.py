"""A reconciler's whole contract: what it is given, and what it may return."""

import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import structlog
from structlog.typing import FilteringBoundLogger

from controller._client.client import Client
from controller._objects.kinds import Key
from controller._reconcile.events import Recorder


@dataclass(frozen=True, slots=True)
class Result:
    """Return None when done. Raise to retry with backoff, or `TerminalError` to wait for a change.

    An event that arrives during a delay runs the key at once and cancels the timer, so return the
    delay on every pass for as long as it matters.
    """

    requeue_after: float | None = None
    """Seconds until this key runs again. Zero or less means now."""
    priority: int | None = None
    """The priority of the next run. The default is the priority of this one."""

    def __post_init__(self) -> None:
        # Checking here fails only one reconcile. A bad value in the queue would stop the manager.
        delay = self.requeue_after
        if delay is not None and (not isinstance(delay, int | float) or math.isnan(delay)):
            raise TypeError(f"requeue_after is a number of seconds, not {delay!r}")
        if not isinstance(self.priority, int | None):
            raise TypeError(f"priority is a whole number, not {self.priority!r}")


@dataclass
class Context:
    """What one run of a reconciler works with."""

    key: Key
    client: Client
    events: Recorder
    now: Callable[[], datetime]
    """The manager's wall clock, in UTC."""
    controller: str

    @cached_property
    def log(self) -> FilteringBoundLogger:
        """A logger that carries the controller, the key and an ID for this run."""
        log: FilteringBoundLogger = structlog.get_logger().bind(
            controller=self.controller,
            namespace=self.key.namespace,
            name=self.key.name,
            reconcileID=str(uuid.uuid4()),
        )
        return log
