"""Containers that run nothing. Annotations say how long they take and how they end."""

import math
import re

from controller._objects.kinds import Json
from controller.testing._kubelet.logs import ContainerLog
from controller.testing._kubelet.runtime import SIGNALLED, StartError

PREFIX = "sandbox.moorage.dev/"

_DEFAULT_SECONDS = 1.0  # This is long enough for a test to see the pod Running.
_SECONDS = r"\d+\.?\d*|\.\d+"
_SLEEP = re.compile(rf"(?<![\w.-])sleep\s+(?:(inf(?:inity)?)|({_SECONDS})([smhd]?))(?![\w.])")
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LARGEST_EXIT_CODE = 255


def annotation(pod: Json, name: str) -> str | None:
    value: str | None = pod["metadata"].get("annotations", {}).get(PREFIX + name)
    return value


def plan(pod: Json, container: Json) -> tuple[float, int]:
    """For how many seconds the container runs, and its exit code."""
    if any(each["name"] == container["name"] for each in pod["spec"].get("initContainers", ())):
        return math.inf if container.get("restartPolicy") == "Always" else 0.0, 0
    code = annotation(pod, "exit-code") or "0"
    if not re.fullmatch(r"\d{1,3}", code) or int(code) > _LARGEST_EXIT_CODE:
        raise StartError(f"{PREFIX}exit-code is {code!r}, but must be from 0 to 255")
    return _duration(pod, container), int(code)


def _duration(pod: Json, container: Json) -> float:
    if (run_for := annotation(pod, "run-for")) is not None:
        if run_for == "forever":
            return math.inf
        if not re.fullmatch(_SECONDS, run_for):
            raise StartError(f"{PREFIX}run-for is {run_for!r}, but must be seconds or 'forever'")
        return float(run_for)
    if pod["spec"]["restartPolicy"] == "Always" and annotation(pod, "exit-code") is None:
        return math.inf
    command = " ".join([*container.get("command", ()), *container.get("args", ())])
    if sleeps := _SLEEP.findall(command):
        return sum(
            math.inf if endless else float(number) * _UNIT_SECONDS[unit]
            for endless, number, unit in sleeps
        )
    return _DEFAULT_SECONDS


class SimulatedRun:
    """Follows the annotations as they change, so a test can end a pod when it chooses."""

    def __init__(self, pod: Json, container: Json, log: ContainerLog, now: float) -> None:
        self._container = container
        self._started = now
        self._signum = 0
        self._plan = plan(pod, container)
        self._log = log
        log.write(f"The sandbox simulates container {container['name']}: nothing runs\n".encode())

    def exit_code(self, pod: Json, now: float) -> int | None:
        if self._signum:
            return SIGNALLED + self._signum
        try:
            self._plan = plan(pod, self._container)
        # After a typo in a later edit, the container fails, so that a test does not wait forever.
        except StartError as error:
            self._log.write(f"{error}\n".encode())
            return SIGNALLED
        return self._plan[1] if now >= self.due() else None

    def due(self) -> float:
        return self._started + self._plan[0]

    def signal(self, signum: int) -> None:
        self._signum = signum
