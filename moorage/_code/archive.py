"""Packs a folder. The same files give the same bytes, whoever packs them and when."""

import gzip
import io
import os
import stat
import tarfile
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from controller import Json
from controller.errors import ConfigError
from moorage._code.exclusions import Reason, has_credential
from moorage._code.ignore import OWN_FILE
from moorage._code.selection import Entry, Selection, select, top_of
from moorage._code.words import in_units, listed
from reconcilers.api.code import LARGEST_IN_CLUSTER

_MODIFIED = 946_684_800  # The year 2000. A wheel or a zip file cannot hold a time before 1980.
_COMPRESSION = 6  # gzip's own default. Python's is 9, which is much slower for little gain.


@dataclass(frozen=True)
class Archive:
    data: bytes = field(repr=False)
    digest: str
    selection: Selection = field(repr=False)

    @property
    def is_small(self) -> bool:
        return len(self.data) <= LARGEST_IN_CLUSTER

    @property
    def fields(self) -> Json:
        """For `spec.code`."""
        return {"sha256": self.digest, "storage": "Cluster" if self.is_small else "DataStore"}

    def notes(self, *, dry_run: bool = False) -> list[str]:
        """What is sent, and what is left out."""
        selection = self.selection
        files = [each for each in selection.entries if not stat.S_ISDIR(each.mode)]
        size = in_units(sum(each.size for each in files))
        route = "" if self.is_small else " through the data store"
        notes = [
            f"{'would send' if dry_run else 'sent'} {len(files):,} file{'s' * (len(files) != 1)} "
            f"({size}) from {listed([str(selection.folder)])}{route}: {listed(map(top_of, files))}"
        ]
        if selection.is_shared:
            notes.append(
                "this is a personal or temporary folder, so only the script and the Python files "
                "beside it are sent. To send more, give the program a folder of its own"
            )
        for reason in Reason:
            if paths := [path for path, why in selection.left_out.items() if why is reason]:
                notes.append(f"left out ({reason}): {listed(paths)}")
        return notes


def pack(folder: Path, script: str | None = None) -> Archive:
    """`script` names a file in the folder that must be sent. Raises `ConfigError`."""
    folder = Path(os.path.realpath(folder))
    if not folder.is_dir():
        raise ConfigError(f"{folder} is not a folder. Name the one that holds the program")
    try:
        selection = select(folder, script)
        data = _write(selection)
    except OSError as error:
        raise ConfigError(
            f"cannot read {error.filename or folder}: {error.strerror}. "
            f"Correct that, or list it in {OWN_FILE}"
        ) from None
    if script and all(each.name != script for each in selection.entries):
        reason = selection.left_out.get(script, "no such file")
        raise ConfigError(
            f"{folder / script} cannot be sent ({reason}). "
            "Name a regular file that holds no key or token"
        )
    if all(stat.S_ISDIR(each.mode) for each in selection.entries):
        raise ConfigError(f"{folder} has no file to send. Check the path, and the ignore files")
    return Archive(data, sha256(data).hexdigest(), selection)


def _write(selection: Selection) -> bytes:
    """Moves the keys and the links that it cannot send to `selection.left_out`."""
    buffer, folder, left_out = io.BytesIO(), selection.folder, selection.left_out
    links = [each for each in selection.entries if stat.S_ISLNK(each.mode)]
    sent = {folder}
    with (
        gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=_COMPRESSION, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as tar,
    ):
        for entry in selection.entries:
            if stat.S_ISDIR(entry.mode):
                tar.addfile(_header(entry, tarfile.DIRTYPE))
            elif stat.S_ISLNK(entry.mode):
                continue
            elif has_credential(content := _read(folder, entry)):
                left_out[entry.name] = Reason.CREDENTIALS
                continue
            else:
                tar.addfile(_header(entry, tarfile.REGTYPE), io.BytesIO(content))
            sent.add(folder / entry.name)
        for link in links:
            path, header = folder / link.name, _header(link, tarfile.SYMTYPE)
            if (target := Path(os.path.realpath(path))) in sent:
                header.linkname = os.path.relpath(target, path.parent)
                tar.addfile(header)
            else:
                left_out[link.name] = Reason.LINK
    selection.entries = [each for each in selection.entries if each.name not in left_out]
    return buffer.getvalue()


def _header(entry: Entry, kind: bytes) -> tarfile.TarInfo:
    header = tarfile.TarInfo(entry.name)
    header.type, header.size, header.mtime = kind, entry.size, _MODIFIED
    header.mode = 0o755 if entry.mode & stat.S_IXUSR else 0o644
    return header


def _read(folder: Path, entry: Entry) -> bytes:
    """Since it was chosen, the file may have grown, or have become a link or a pipe."""
    path = folder / entry.name
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        content = file.read(entry.size)
    if content is None or len(content) != entry.size:
        raise ConfigError(f"{path} changed while it was read. Try again, or list it in {OWN_FILE}")
    return content
