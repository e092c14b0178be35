"""The node's images. They are made from Debian, PyPI and conda-forge: no registry is needed."""

import json
import os
import shutil
import ssl
import subprocess
from pathlib import Path

from tests.batch.harness import ROOT
from tests.e2e.environments import FROM_CONDA_FORGE, cached

MOORAGE = "localhost/moorage:e2e"
DASK = "localhost/dask:e2e"
DASK_VERSION = "2026.3.0"
RAY, MPI = "localhost/ray:e2e", "localhost/mpi:e2e"
RAY_VERSION = "2.61.0"
PYTORCH, PYTORCH_VERSION = "localhost/pytorch:e2e", "2.14.1"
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
_OPERATOR_ROOTS = {
    "ray.tar": ("--variant=essential", "--include=python3-venv,ca-certificates,libstdc++6,wget"),
    "mpi.tar": ("--variant=essential", "--include=python3-mpi4py,openssh-server,openssh-client"),
}
_OPERATOR_RECIPES = {
    RAY: "FROM scratch\nADD ray.tar /\nENV PATH=/opt/ray/bin:/usr/bin\n"
    f"RUN python3 -m venv /opt/ray && pip install -q --no-cache-dir 'ray[default]=={RAY_VERSION}'",
    # The operator mounts .ssh read-only and open to all, and no host's key is known beforehand.
    MPI: "FROM scratch\nADD mpi.tar /\nENV PATH=/usr/sbin:/usr/bin\n"
    "RUN mkdir -p /run/sshd && echo 'StrictModes no' >> /etc/ssh/sshd_config && "
    "printf 'StrictHostKeyChecking no\\nUserKnownHostsFile /dev/null\\n' >> /etc/ssh/ssh_config",
}
# PyPI's build comes with several gigabytes of CUDA, so this one is conda-forge's.
_INSTALL_PYTORCH = (
    "python3 -m venv /tmp/v && /tmp/v/bin/pip install -q --no-cache-dir py-rattler && "
    f'HOME=/tmp /tmp/v/bin/python -c "$0" /opt/torch pytorch-cpu={PYTORCH_VERSION} && '
    "rm -r /tmp/v /tmp/.cache"
)
_PYTORCH_RECIPES = {
    PYTORCH: "FROM scratch\nADD base.tar /\nENV PATH=/opt/torch/bin:/usr/bin\n"
    f"RUN {json.dumps(['sh', '-c', _INSTALL_PYTORCH, FROM_CONDA_FORGE])}"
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
    """The archives of all four. Only ours is built every time, from cached layers."""
    pytorch = _built("pytorch-image", {"base.tar": _ROOTS["base.tar"]}, _PYTORCH_RECIPES)
    folder = _built("images", _ROOTS, _RECIPES)
    options = " ".join(["--layers", *_build_options()])
    variables = ["BUILDER=buildah", f"IMAGE={MOORAGE}", f"BASE={_BASE}", f"BUILD_ARGS={options}"]
    _run(folder, "make", "-C", ROOT, "image", *variables)
    _export(folder, MOORAGE, scratch / "moorage.tar")
    others = _archive(folder, PAUSE), _archive(folder, DASK), _archive(pytorch, PYTORCH)
    return [*others, scratch / "moorage.tar"]


def for_operators() -> list[Path]:
    """The archives of Ray's and Open MPI's."""
    folder = _built("operator-images", _OPERATOR_ROOTS, _OPERATOR_RECIPES)
    return [_archive(folder, image) for image in _OPERATOR_RECIPES]


def _built(name, roots, recipes):
    def build_all(folder):
        (context := folder / "context").mkdir(parents=True)
        (folder / "storage.conf").write_text(_STORAGE.format(folder=folder))
        for root, options in roots.items():
            _run(folder, "mmdebstrap", *options, "bookworm", context / root)
        for image, recipe in recipes.items():
            (context / "Dockerfile").write_text(recipe)
            _run(folder, "buildah", "build", *_build_options(), "--tag", image, context)
            if image != _BASE:
                _export(folder, image, _archive(folder, image))
        shutil.rmtree(context)

    return cached(name, (roots, recipes), build_all)


def _archive(folder, image):
    return folder / f"{image.removeprefix('localhost/').partition(':')[0]}.tar"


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
