"""What the lifecycle asks of a container runtime. Times are seconds since the epoch."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from controller._objects.kinds import Json
from controller.testing._kubelet.logs import Log

SIGNALLED = 128  # plus the signal's number is the exit code, as in a shell


class StartError(Exception):
    """The container cannot start. The text becomes the message of its terminated state."""


class Run(Protocol):
    """One start of one container."""

    def exit_code(self, pod: Json, now: float) -> int | None:
        """None while it runs."""

    def due(self) -> float:
        """When to ask again. Infinite if it never ends, or announces its end by itself."""

    def signal(self, signum: int) -> None: ...


Start: TypeAlias = Callable[[Json, Json, Log, float], Run]
"""Starts a container, given the pod, the container, its log and the time. May raise StartError."""
