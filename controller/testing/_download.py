"""Installs the programs into STAGING/prefix, and reports in STAGING/progress and STAGING/problem.

The arguments are STAGING and the version of Kubernetes.

It is a process of its own so that Ctrl-C can stop it at any point, and so that the caller needs no
event loop and is not left with rattler's threads.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler
from rattler.exceptions import SolverError

from controller.testing._programs import PROGRAMS

_OFFLINE = "Without network, set KUBEBUILDER_ASSETS to a folder that holds the programs."


def _append(path: Path, line: str) -> None:
    with path.open("a") as file:
        file.write(" ".join(line.split()) + "\n")


class _Reporter(rattler.InstallerReporter):
    def __init__(self, progress: Path, total: int) -> None:
        self._progress = progress
        self._total = total
        self._done = 0

    def on_link_start(self, operation: int, package_name: str) -> int:
        self._done += 1
        _append(self._progress, f"Downloaded {package_name} ({self._done} of {self._total})")
        return operation


async def _install(staging: Path, version: str) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [f"kubernetes-server {version}.*", f"kubernetes-client {version}.*", "etcd 3.*"],
        gateway=rattler.Gateway(cache_dir=staging / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    _append(staging / "progress", f"Fetching {len(records)} packages, {megabytes:.0f} MB")
    await rattler.install(
        records,
        staging / "prefix",
        cache_dir=staging / "packages",
        execute_link_scripts=False,
        # The base class is a Protocol whose empty methods are meant to be inherited.
        reporter=_Reporter(staging / "progress", len(records)),  # type: ignore[abstract]
    )


def _main(staging: Path, version: str) -> None:
    try:
        asyncio.run(_install(staging, version))
    except SolverError as error:
        where = rattler.Subdir.current()
        problem = f"conda-forge has no packages for {where} of Kubernetes {version} ({error})."
        _append(staging / "problem", problem)
    except Exception as error:  # rattler's errors have no common base class.
        _append(staging / "problem", f"the download from conda-forge failed ({error}). {_OFFLINE}")
    else:
        for program in (staging / "prefix" / "bin").iterdir():
            # Unused programs, such as kubelet and kubeadm, are half of the size.
            if program.name not in PROGRAMS:
                program.unlink()


if __name__ == "__main__":
    _main(Path(sys.argv[1]), sys.argv[2])
    os._exit(0)  # rattler's threads may still call into an interpreter that is shutting down
