"""Finds the command that runs a script inside its image."""

import re
from codecs import BOM_UTF8
from pathlib import Path, PurePosixPath

from controller.errors import ConfigError

INTERPRETERS = {".py": "python3", ".sh": "sh", ".bash": "bash", ".r": "Rscript", ".jl": "julia"}
_LONGEST_HEAD = 8192  # bytes


def command_of(script: Path, *, distributed: bool) -> tuple[list[str], list[str]]:
    """Returns the words, for a program that starts in the script's folder, and notes."""
    head = _head(script)
    words = _interpreter(script, head)
    name = f"./{script.name}" if script.name.startswith("-") else script.name
    if words[0].endswith("sh") and (b"\r\n" in head or head.startswith(BOM_UTF8)):
        raise ConfigError(
            f"{script} has Windows line endings or a byte-order mark, which a shell takes for "
            f"part of a command. Save it as UTF-8 with LF, or run `dos2unix {script}`"
        )
    if words[0].startswith("python"):
        # Without -u, what a program prints reaches its log only when a buffer is full.
        words = ["torchrun"] if distributed else [*words, "-u"]
    ignored = f"the #SBATCH lines of {script} have no effect: use --gpus, --time and the like"
    return [*words, name], [ignored] if re.search(rb"(?m)^#SBATCH\b", head) else []


def _head(script: Path) -> bytes:
    try:
        if not script.is_file():
            raise ConfigError(
                f"there is no script {script}. "
                "To run a program that the image has, write it after --"
            )
        with script.open("rb") as file:
            return file.read(_LONGEST_HEAD)
    except OSError as error:
        raise ConfigError(f"cannot read {script}: {error.strerror}") from None


def _interpreter(script: Path, head: bytes) -> list[str]:
    """A path in the #! line is one of the user's machine, so the image's PATH decides instead."""
    suffix = script.suffix.lower()
    line = re.match(rb"#![ \t]*(?:\S*/env +(?:-S +)?)?(\S.*)", head.removeprefix(BOM_UTF8))
    if line and suffix != ".py":
        program, *options = line[1].decode(errors="replace").split()
        return [PurePosixPath(program).name, *options]
    if suffix in INTERPRETERS:
        return [INTERPRETERS[suffix]]
    raise ConfigError(
        f"it is not clear what runs {script}. Give it a #! line, or name its folder and a "
        f"command: moorage submit {script.parent} --image IMAGE -- PROGRAM {script.name}"
    )
