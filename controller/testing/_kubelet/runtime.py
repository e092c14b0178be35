"""What the lifecycle asks of a container runtime. Times are seconds since the epoch."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from controller._objects.kinds import Json
from controller.testing._kubelet.logs import ContainerLog

SIGNALLED = 128  # As in a shell, the exit code after a signal is this plus the signal's number.


class StartError(Exception):
    """The container cannot start. The text becomes the message of its terminated state."""


class ContainerRun(Protocol):
    """One start of one container."""

    def exit_code(self, pod: Json, now: float) -> int | None:
        """The exit code, or None while the container runs."""

    def due(self) -> float:
        """When to poll again. It is infinite if the run never ends, or reports its own end."""

    def signal(self, signum: int) -> None: ...


StartContainer: TypeAlias = Callable[[Json, Json, ContainerLog, float], ContainerRun]
"""Starts a container, given the pod, the container, its log and the time. May raise StartError."""
