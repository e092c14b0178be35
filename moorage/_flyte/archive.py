"""Reads files that may be damaged or huge. Nothing is ever extracted to disk."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from controller.errors import ConfigError

MIB = 2**20
LARGEST_MESSAGE = 16 * MIB  # This is four times what gRPC would let flytekit register.
LARGEST_ARCHIVE = 128 * MIB  # This applies packed and unpacked. A --fast package holds code too.
MOST_MEMBERS = 10_000
REPACKAGE = "Run `pyflyte package` again"
_GZIP = b"\x1f\x8b"


def read_at_most(file: str, limit: int) -> bytes:
    try:
        with Path(file).open("rb") as stream:
            data = stream.read(limit + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {file} ({error.strerror}). Check the path") from None
    if len(data) > limit:
        raise ConfigError(f"{file} is larger than the limit, {limit // MIB} MiB. Check the path")
    return data


def messages(file: str) -> Iterator[tuple[str, bytes]]:
    """The name and content of each .pb in a tar archive, which may be gzipped."""
    data = read_at_most(file, LARGEST_ARCHIVE)
    try:
        if data.startswith(_GZIP):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(LARGEST_ARCHIVE + 1)
        if len(data) > LARGEST_ARCHIVE:
            raise _too_much(file, f"{LARGEST_ARCHIVE // MIB} MiB")
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            yield from _members(file, archive)
    except (tarfile.TarError, zlib.error, OSError, EOFError, ValueError, RecursionError) as error:
        raise ConfigError(
            f"{file} is damaged, or is no tar archive ({error}). {REPACKAGE}"
        ) from None


def _members(file: str, archive: tarfile.TarFile) -> Iterator[tuple[str, bytes]]:
    total = 0
    for count, member in enumerate(archive, 1):
        if count > MOST_MEMBERS:
            raise _too_much(file, f"{MOST_MEMBERS} files")
        name = member.name.rpartition("/")[2]
        # The tar of macOS adds a metadata file, named ._*, for each file.
        if not member.isreg() or not name.endswith(".pb") or name.startswith("._"):
            continue
        if not 0 <= member.size <= LARGEST_MESSAGE:
            raise _too_much(file, f"{LARGEST_MESSAGE // MIB} MiB in {name}")
        if (total := total + member.size) > LARGEST_ARCHIVE:  # A sparse member expands when read.
            raise _too_much(file, f"{LARGEST_ARCHIVE // MIB} MiB")
        if stream := archive.extractfile(member):
            yield name, stream.read()


def _too_much(file: str, limit: str) -> ConfigError:
    return ConfigError(f"{file} holds more than {limit}. Package fewer modules, with --pkgs")
