"""Containers as local processes. There is no image and no isolation."""

import asyncio
import math
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from controller._objects.kinds import Json
from controller.testing._kubelet import environment
from controller.testing._kubelet.logs import ContainerLog
from controller.testing._kubelet.runtime import SIGNALLED, StartError
from controller.testing._kubelet.volumes import Volumes, lay_out
from controller.testing._processes import spawn
from controller.testing._reaper import kill_sessions

_READ_BYTES = 2**20  # A pipe holds at most this much, so one read empties it.


class ProcessRun:
    def __init__(
        self,
        pod: Json,
        container: Json,
        log: ContainerLog,
        now: float,
        *,
        scratch: Path,
        volumes: Volumes,
        register: int,
        on_exit: Callable[[], None],
    ) -> None:
        variables = environment.variables(pod, container)
        command = environment.command_line(container, variables)
        self._log = log
        self._on_exit = on_exit
        self._code: int | None = None
        self._loop = asyncio.get_running_loop()
        try:
            self._process = spawn(
                command,
                register=register,
                output=subprocess.PIPE,
                cwd=lay_out(volumes, container, scratch),
                env=_inherited(pod, scratch) | variables,
            )
        except (OSError, ValueError) as error:
            raise StartError(f"cannot run {command[0]!r} on this machine: {error}") from None
        assert self._process.stdout
        self._output = self._process.stdout
        os.set_blocking(self._output.fileno(), False)
        self._loop.add_reader(self._output, self._read)
        threading.Thread(target=self._wait, daemon=True).start()

    def exit_code(self, pod: Json, now: float) -> int | None:
        return self._code

    def due(self) -> float:
        return math.inf

    def signal(self, signum: int) -> None:
        """Send a signal to the main process only, as a container runtime does."""
        self._process.send_signal(signum)

    def _read(self) -> None:
        with suppress(BlockingIOError):
            if data := os.read(self._output.fileno(), _READ_BYTES):
                self._log.write(data)
            else:
                self._loop.remove_reader(self._output)

    def _wait(self) -> None:
        code = self._process.wait()
        kill_sessions({self._process.pid})  # A container ends with its main process.
        self._loop.call_soon_threadsafe(self._finish, code if code >= 0 else SIGNALLED - code)

    def _finish(self, code: int) -> None:
        self._read()
        self._loop.remove_reader(self._output)
        self._output.close()
        self._code = code
        self._on_exit()


def _inherited(pod: Json, scratch: Path) -> dict[str, str]:
    """The base environment. It inherits only PATH, because other variables may hold credentials."""
    return {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "HOSTNAME": pod["spec"].get("hostname") or pod["metadata"]["name"],
        # Most Python images set this. Without it, `logs -f` shows nothing.
        "PYTHONUNBUFFERED": "1",
    }
