"""The node's images. They are made from Debian and PyPI, so no image registry is needed."""

import os
import shutil
import ssl
import subprocess
from pathlib import Path

from tests.batch.harness import ROOT
from tests.e2e.environments import cached

MOORAGE = "localhost/moorage:e2e"
DASK = "localhost/dask:e2e"
DASK_VERSION = "2026.3.0"
PAUSE = "localhost/pause:e2e"
_BASE = "localhost/python:e2e"

_ROOTS = {
    "base.tar": ("--variant=essential", "--include=python3,python3-venv,ca-certificates"),
    "busybox.tar": ("--variant=extract", "--include=busybox-static"),
}
_RECIPES = {
    _BASE: "FROM scratch\nADD base.tar /\nENV PATH=/usr/sbin:/usr/bin",
    PAUSE: 'FROM scratch\nADD busybox.tar /\nENTRYPOINT ["/bin/busybox", "sleep", "inf"]',
    DASK: f"FROM {_BASE}\nENV PATH=/opt/dask/bin:/usr/bin\n"
    f"RUN python3 -m venv /opt/dask && pip install -q --no-cache-dir distributed=={DASK_VERSION}",
}
_STORAGE = """
[storage]
driver = "overlay"
graphroot = "{folder}/layers"
runroot = "{folder}/run"
[storage.options.overlay]
skip_mount_home = "true"
"""


def build(scratch: Path) -> list[Path]:
    """The archives of all three. Only ours is built every time, from cached layers."""
    folder = cached("images", (_ROOTS, _RECIPES), _build_the_others)
    options = " ".join(["--layers", *_build_options()])
    variables = ["BUILDER=buildah", f"IMAGE={MOORAGE}", f"BASE={_BASE}", f"BUILD_ARGS={options}"]
    _run(folder, "make", "-C", ROOT, "image", *variables)
    _export(folder, MOORAGE, scratch / "moorage.tar")
    return [folder / "pause.tar", folder / "dask.tar", scratch / "moorage.tar"]


def _build_the_others(folder):
    (context := folder / "context").mkdir(parents=True)
    (folder / "storage.conf").write_text(_STORAGE.format(folder=folder))
    for name, options in _ROOTS.items():
        _run(folder, "mmdebstrap", *options, "bookworm", context / name)
    for image, recipe in _RECIPES.items():
        (context / "Dockerfile").write_text(recipe)
        _run(folder, "buildah", "build", *_build_options(), "--tag", image, context)
    _export(folder, PAUSE, folder / "pause.tar")
    _export(folder, DASK, folder / "dask.tar")
    shutil.rmtree(context)


def _build_options():
    """pip gets the machine's network and authorities, in a mount that no layer records."""
    options = ["--network=host", "--isolation=chroot", "--pull-never"]
    if authorities := ssl.get_default_verify_paths().cafile:
        options.append(f"--volume={authorities}:/etc/ssl/certs/ca-certificates.crt:ro")
    return options


def _export(folder, image, archive):
    _run(folder, "buildah", "push", "--quiet", image, f"docker-archive:{archive}:{image}")


def _run(folder, *command):
    env = {**os.environ, "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf")}
    # A build that fails leaves its mounts behind.
    subprocess.run(["unshare", "--mount", *command], env=env, check=True)
