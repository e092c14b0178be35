"""A private directory and the processes that run in it. None of them outlives this process."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from controller.testing import _reaper
from controller.testing._errors import SandboxError, unavailable

_START_SECONDS = 180.0  # A start takes about 5 seconds. This allows for a machine under heavy load.
_POLL_SECONDS = 0.05
_QUOTED_LINES = 15
_QUOTED_COLUMNS = 400


def spawn(
    command: Sequence[str | Path],
    *,
    register: int,
    output: int,
    cwd: Path,
    env: Mapping[str, str],
    pass_fds: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    """Start a command in a new session, which is registered with the reaper before it runs."""
    return subprocess.Popen(
        command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        pass_fds=pass_fds,
        start_new_session=True,
        # This is safe despite threads, because it takes no lock.
        preexec_fn=lambda: os.write(register, b"%d\n" % os.getpid()),
    )


@dataclass(frozen=True)
class Process:
    name: str
    popen: subprocess.Popen[bytes]
    log: Path

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def failure(self, what: str) -> SandboxError:
        lines = self.output().splitlines()[-_QUOTED_LINES:]
        quoted = "".join(f"\n  {line[:_QUOTED_COLUMNS]}" for line in lines)
        ending = f"The end of its log:{quoted}" if lines else "Its log is empty."
        return SandboxError(f"The sandbox's {self.name} {what}. {ending}")


class Supervisor:
    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="moorage-sandbox-"))
        self._processes: dict[str, Process] = {}
        reading, self.register = os.pipe()
        arguments = [str(os.getpid()), str(reading), str(self.directory)]
        try:
            self._reaper = subprocess.Popen(
                [sys.executable, "-I", "-S", _reaper.__file__, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[reading],
                start_new_session=True,  # Ctrl-C does not reach another session.
            )
        except OSError as error:
            os.close(self.register)
            self.directory.rmdir()
            raise unavailable(f"it cannot start a Python process ({error}).") from None
        finally:
            os.close(reading)

    def start(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> Process:
        """Start a program, by default with no environment. It replaces one of that name."""
        log = self.directory / f"{name}.log"
        try:
            with log.open("wb") as output:
                popen = spawn(
                    command,
                    register=self.register,
                    output=output.fileno(),
                    cwd=self.directory,
                    env=env or {},
                    pass_fds=pass_fds,
                )
        except OSError as error:
            raise SandboxError(f"The sandbox's {name} cannot be started: {error}") from None
        self._processes[name] = Process(name, popen, log)
        return self._processes[name]

    def start_module(
        self, name: str, module: str, *arguments: str, pass_fds: Sequence[int] = ()
    ) -> Process:
        """Run a Python module that can import whatever this process can."""
        path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        command = [sys.executable, "-P", "-u", "-m", module, *arguments]
        return self.start(name, command, env={**os.environ, "PYTHONPATH": path}, pass_fds=pass_fds)

    def forget(self, process: Process) -> None:
        """Stop treating the exit of this process as a failure."""
        del self._processes[process.name]

    def check(self) -> None:
        for process in self._processes.values():
            if (code := process.popen.poll()) is not None:
                how = f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
                raise process.failure(how)

    def wait_until(self, process: Process, ready: Callable[[], object]) -> None:
        """Wait for one process to be ready, and fail at once if any of them exits."""
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise process.failure(f"was not ready after {_START_SECONDS:.0f} s")
            time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        """Have the reaper kill everything, as after a crash. The data is discarded anyway."""
        os.close(self.register)
        self._reaper.communicate(b"stop")
        for process in self._processes.values():
            with suppress(OSError):  # Someone may have killed the reaper.
                process.popen.kill()
            process.popen.wait()
