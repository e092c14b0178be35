"""Where etcd and the Kubernetes programs come from."""

import importlib.util
import os
import platform
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from controller.testing._errors import SandboxError, unavailable
from controller.testing._processes import Supervisor

KUBERNETES = "1.34"  # SANDBOX_KUBERNETES chooses another.
ESSENTIAL = ("etcd", "kube-apiserver", "kubectl")  # envtest's folder holds only these.
PROGRAMS = (*ESSENTIAL, "kube-controller-manager", "kube-scheduler")

_WITHOUT = {
    "kube-controller-manager": "Jobs and Deployments make no pods and no garbage is collected",
    "kube-scheduler": "only pods that set nodeName run",
}
_POLL_SECONDS = 0.1


def require(module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise unavailable("an extra is missing. In a checkout, run pip install '.[sandbox]'")


def find_programs(supervisor: Supervisor, say: Callable[[str], None]) -> dict[str, Path]:
    """The path of each program, after any download. Only the essential ones are guaranteed."""
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        return _from_assets(Path(assets).absolute(), say)
    cache = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not cache.is_absolute():  # The XDG specification says to ignore a relative path.
        cache = Path.home() / ".cache"
    version = _chosen_version()
    prefix = cache / "moorage" / f"kubernetes-{version}-{sys.platform}-{platform.machine()}"
    if len(_found(prefix / "bin")) < len(PROGRAMS):
        require("rattler")
        try:
            with _locked(prefix.parent / "download.lock", say):
                if len(_found(prefix / "bin")) < len(PROGRAMS):
                    _download(version, prefix, supervisor, say)
        except OSError as error:
            raise unavailable(f"{error}. Set XDG_CACHE_HOME to a writable folder.") from None
        if len(_found(prefix / "bin")) < len(PROGRAMS):
            raise unavailable(f"programs in {prefix} cannot be run. Move XDG_CACHE_HOME elsewhere.")
    return _found(prefix / "bin")


def _chosen_version() -> str:
    version = os.environ.get("SANDBOX_KUBERNETES") or KUBERNETES
    if not re.fullmatch(r"1\.[0-9]+", version):
        raise SandboxError(
            f"SANDBOX_KUBERNETES is {version!r}, which is not a minor version of Kubernetes. "
            f"Write one such as 1.30, or unset the variable to get {KUBERNETES}."
        )
    return version


def _found(folder: Path) -> dict[str, Path]:
    return {name: folder / name for name in PROGRAMS if os.access(folder / name, os.X_OK)}


def _from_assets(folder: Path, say: Callable[[str], None]) -> dict[str, Path]:
    programs = _found(folder)
    if missing := [name for name in ESSENTIAL if name not in programs]:
        raise SandboxError(
            f"KUBEBUILDER_ASSETS is {folder}, which lacks {', '.join(missing)}. "
            "Add what is missing, or unset the variable to have everything downloaded."
        )
    for name, consequence in _WITHOUT.items():
        if name not in programs:
            say(f"KUBEBUILDER_ASSETS has no {name}, so {consequence}")
    return programs


@contextmanager
def _locked(path: Path, say: Callable[[str], None]) -> Iterator[None]:
    import fcntl  # Windows lacks this module, and the package must still import there.

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("Waiting for another sandbox to finish downloading Kubernetes")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _download(
    version: str, prefix: Path, supervisor: Supervisor, say: Callable[[str], None]
) -> None:
    """Download the programs. The prefix appears by a rename, so it is either complete or absent."""
    for abandoned in prefix.parent.glob("partial-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    # The name is unique, because the download of a process that was just killed may still run.
    staging = prefix.parent / f"partial-{os.getpid()}"
    staging.mkdir()
    say(f"Downloading Kubernetes {version} and etcd from conda-forge into {prefix}, once")
    process = supervisor.start_module(
        "download", "controller.testing._download", str(staging), version
    )
    supervisor.forget(process)
    try:
        shown, code = 0, None
        while code is None:
            time.sleep(_POLL_SECONDS)
            code = process.popen.poll()
            lines = _lines(staging / "progress")
            for line in lines[shown:]:
                say(line)
            shown = len(lines)
        if problem := _lines(staging / "problem"):
            raise unavailable(" ".join(problem))
        if code:
            raise process.failure(f"failed with the exit code {code}")
        # An incomplete prefix may exist, if someone deleted a part of it.
        shutil.rmtree(prefix, ignore_errors=True)
        (staging / "prefix").rename(prefix)
    finally:
        process.popen.kill()
        process.popen.wait()
        shutil.rmtree(staging, ignore_errors=True)


def _lines(path: Path) -> list[str]:
    """The complete lines of a file that may be absent or still growing."""
    return path.read_text().split("\n")[:-1] if path.exists() else []
