"""Environments for the real programs that tests run, apart from the project's own."""

import fcntl
import os
import shutil
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

_INSTALL_TIMEOUT_S = 900
FROM_CONDA_FORGE = """
import asyncio, os, sys, rattler

async def install(prefix, *packages):
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    await rattler.install(records, prefix, execute_link_scripts=False, show_progress=False)

asyncio.run(install(*sys.argv[1:]))
os._exit(0)
"""


def environment(name, *requirements, python=None) -> Path:
    """The `bin` folder of an environment with these packages, which is built once and cached."""

    def build(root):
        _uv("venv", "--python", python or sys.executable, root)
        _uv("pip", "install", "--compile-bytecode", "--python", root, *requirements)

    base = str(python or sys.base_prefix)
    return cached(name, (sys.version, base, sorted(requirements)), build) / "bin"


def conda_environment(name, *packages) -> Path:
    """The same, for programs from conda-forge."""

    def build(root):  # in a process of its own, so that rattler's threads end with it
        command = [sys.executable, "-c", FROM_CONDA_FORGE, root, *packages]
        subprocess.run(command, check=True, timeout=_INSTALL_TIMEOUT_S)

    return cached(name, sorted(packages), build) / "bin"


def cached(name, contents, build) -> Path:
    """A folder that `build` fills once for these contents."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    key = sha256(repr(contents).encode()).hexdigest()
    root = cache / "moorage" / "environments" / f"{name}-{key[:12]}"
    root.parent.mkdir(parents=True, exist_ok=True)
    with (root.parent / f"{root.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another run may be building the same one
        if not (done := root / "complete").exists():
            shutil.rmtree(root, ignore_errors=True)
            build(root)
            done.touch()
    return root


def _uv(*args):
    command = [sys.executable, "-m", "uv", "--quiet", *map(str, args)]
    subprocess.run(command, check=True, timeout=_INSTALL_TIMEOUT_S)
