"""Python environments for the real programs that tests run, apart from the project's own."""

import fcntl
import os
import shutil
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

_INSTALL_TIMEOUT_S = 900


def environment(name, *requirements) -> Path:
    """The `bin` folder of an environment with these packages, which is built once and cached."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    key = sha256(repr((sys.version, sys.base_prefix, sorted(requirements))).encode()).hexdigest()
    root = cache / "moorage" / "environments" / f"{name}-{key[:12]}"
    root.parent.mkdir(parents=True, exist_ok=True)
    with (root.parent / f"{root.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another run may be building the same one
        if not (done := root / "complete").exists():
            shutil.rmtree(root, ignore_errors=True)
            _uv("venv", "--python", sys.executable, root)
            _uv("pip", "install", "--compile-bytecode", "--python", root, *requirements)
            done.touch()
    return root / "bin"


def _uv(*args):
    command = [sys.executable, "-m", "uv", "--quiet", *map(str, args)]
    subprocess.run(command, check=True, timeout=_INSTALL_TIMEOUT_S)
