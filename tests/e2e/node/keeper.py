"""Runs `inside` in namespaces and cgroups of its own, and clears up after it.

`inside` ends with its standard input, which only the tests can write to, so however they end, it
does. The kernel then kills all else in its PID namespace, and drops its mounts and its network.
"""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
_UNSHARE = ("unshare", "--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup")
# The shell stays as PID 1, to reap the orphans that containerd's shims are.
_INIT = ("--fork", "--kill-child", "--mount-proc", "sh", "-c", '"$@"; exit', "init")
_PATIENCE_S = 30  # for the kernel to let go of a cgroup whose processes have ended


def is_unified():
    return (CGROUPS / "cgroup.controllers").exists()


def hierarchies():
    """For cgroup v1: the controllers of each hierarchy, its mount point, and our place in it."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, place = line.split(":", 2)
        mount = CGROUPS / (controllers.removeprefix("name=") or "unified")
        if (mount / "cgroup.procs").exists():
            yield controllers, mount, place.lstrip("/")


def _make_cgroups(name):
    """Below our own where that can be, so that the limits of the tests bind the node too."""
    # In v2, a cgroup with processes cannot hand its controllers down, unless it is the root.
    parents = [CGROUPS] if is_unified() else [mount / place for _, mount, place in hierarchies()]
    for parent in parents:
        (group := parent / name).mkdir()
        yield group
        for setting in ("cpuset.cpus", "cpuset.mems"):
            if not is_unified() and (group / setting).exists():  # they start empty
                (group / setting).write_text((parent / setting).read_text())


def _remove_cgroup(group):
    deadline = time.monotonic() + _PATIENCE_S
    while group.exists() and time.monotonic() < deadline:
        for folder, _, _ in os.walk(group, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()
        time.sleep(0.05)


def _main(directory, listener, *arguments):
    groups = []

    def join():
        for group in groups:
            (group / "cgroup.procs").write_text("0")

    inside = [sys.executable, "-m", "tests.e2e.node.inside", directory, listener, *arguments]
    try:
        groups.extend(_make_cgroups(Path(directory).name))
        command = [*_UNSHARE, *_INIT, *inside]
        return subprocess.call(command, preexec_fn=join, pass_fds=[int(listener)])
    finally:
        for group in groups:
            _remove_cgroup(group)
        shutil.rmtree(directory)


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
