"""A process that outlives the sandbox's owner just long enough to clean up after it.

No handler runs on SIGKILL, and only Linux can tie a child's life to its parent's. What every
system does is close a dead process's pipes. The reaper holds the reading ends of two:

- the lifeline (stdin), which only the owner can write to. Anything on it, or its end, means stop;
- the register, on which each child writes its pid between fork and exec. A child holds the pipe
  open until it has done so, so once the register ends, no child is unaccounted for.

Every child leads a session. This file runs as a script and imports only the standard library.
"""

import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

_CHECK_SECONDS = 0.5  # This is far less than the time it takes for a pid to be reused.
_EXIT_WAIT_SECONDS = (
    5.0  # Killed processes get this long to release the register and the directory.
)
_RETRY_SECONDS = 0.05
_READ_BYTES = 65536  # This is a whole pipe buffer, so that a read never splits a line.


def kill_sessions(leaders: Collection[int]) -> None:
    """Kill the members of these sessions, and descendants that started sessions of their own."""
    if not leaders:
        return
    parents = dict(_processes())
    doomed = set()
    for pid in parents:
        with suppress(OSError):
            if os.getsid(pid) in leaders:
                doomed.add(pid)
    while children := {pid for pid, parent in parents.items() if parent in doomed} - doomed:
        doomed |= children
    # Groups are killed first. That is atomic, so it includes processes forked since the listing.
    for target in [*(-leader for leader in leaders), *doomed]:
        with suppress(OSError):
            os.kill(target, signal.SIGKILL)


def _processes() -> Iterator[tuple[int, int]]:
    """The pid and the parent of every process."""
    if sys.platform == "linux":  # Slim Linux images have no ps.
        for path in Path("/proc").iterdir():
            if path.name.isdigit():
                with suppress(OSError, IndexError):
                    after_name = (path / "stat").read_bytes().rpartition(b")")[2]
                    yield int(path.name), int(after_name.split()[1])
    else:
        listing = subprocess.check_output(["/bin/ps", "-A", "-o", "pid=", "-o", "ppid="])
        for line in listing.splitlines():
            pid, parent = line.split()
            yield int(pid), int(parent)


def _group_exists(leader: int) -> bool:
    try:
        os.killpg(leader, 0)
    except OSError:
        return False
    return True


def _remove(directory: Path) -> None:
    deadline = time.monotonic() + _EXIT_WAIT_SECONDS
    while time.monotonic() < deadline:
        for parent, names, _ in os.walk(directory):
            for child in (Path(parent, name) for name in names):
                with suppress(OSError):  # A pod may have left read-only directories.
                    if not child.is_symlink():
                        child.chmod(0o700)
        shutil.rmtree(directory, ignore_errors=True)
        if not directory.exists():
            return
        time.sleep(_RETRY_SECONDS)


def _main(owner: int, register: int, directory: Path) -> None:
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, signal.SIG_IGN)
    lifeline = sys.stdin.fileno()
    leaders: set[int] = set()
    # A fork of the owner keeps the lifeline open, so the parent's pid is checked too.
    while os.getppid() == owner:
        readable = select.select([lifeline, register], [], [], _CHECK_SECONDS)[0]
        if lifeline in readable:
            break
        if register in readable:
            leaders.update(map(int, os.read(register, _READ_BYTES).split()))
        leaders = set(filter(_group_exists, leaders))
    kill_sessions(leaders)
    while select.select([register], [], [], _EXIT_WAIT_SECONDS)[0]:
        if not (late := os.read(register, _READ_BYTES)):
            break
        kill_sessions(set(map(int, late.split())))
    _remove(directory)


if __name__ == "__main__":
    # select() cannot take the high descriptor numbers that a busy owner may pass.
    os.dup2(int(sys.argv[2]), 3)
    _main(int(sys.argv[1]), 3, Path(sys.argv[3]))
