"""Chooses what to send of a folder. Of its files, it opens only those with ignore rules."""

import os
import stat
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from controller.errors import ConfigError
from moorage._code.exclusions import Reason, is_generated, reason_by_name
from moorage._code.ignore import OWN_FILE, IgnoreRules
from moorage._code.words import in_units

LARGEST_FOLDER = 256 * 2**20  # bytes. Each pod unpacks it, while its GPUs wait
MOST_ENTRIES = 20_000
_LARGEST_NAMED = 3
_PERSONAL_FOLDERS = "Desktop", "Documents", "Downloads"
HOW_TO_SHRINK = f"List what the program does not need in {OWN_FILE}, and keep data on a volume"


class Entry(NamedTuple):
    name: str
    """Its path in the folder."""
    mode: int
    size: int


@dataclass
class Selection:
    folder: Path
    is_shared: bool
    """Whether the folder holds more than a project, so that only its Python files are taken."""
    entries: list[Entry] = field(default_factory=list)
    left_out: dict[str, Reason] = field(default_factory=dict)
    """By path. That of a folder ends in a slash."""


def select(folder: Path, script: str | None) -> Selection:
    """`folder` is absolute and has no links. Raises `ConfigError` and `OSError`."""
    is_shared = _is_shared(folder)
    selection, pending = Selection(folder, is_shared), [("", IgnoreRules.above(folder))]
    while pending:
        prefix, rules = pending.pop()
        rules = rules.within(folder / prefix)
        with os.scandir(folder / prefix) as listing:
            for found in listing:
                name, is_folder = prefix + found.name, found.is_dir(follow_symlinks=False)
                if is_shared and name != script and (is_folder or not name.endswith(".py")):
                    continue
                if reason := _why_left_out(found, rules, is_script=name == script):
                    selection.left_out[name + "/" * is_folder] = reason
                    continue
                status = found.stat(follow_symlinks=False)
                size = status.st_size if stat.S_ISREG(status.st_mode) else 0
                selection.entries.append(Entry(name, status.st_mode, size))
                if is_folder:
                    pending.append((f"{name}/", rules))
                if len(selection.entries) > MOST_ENTRIES:
                    raise _too_many(selection)
    if sum(each.size for each in selection.entries) > LARGEST_FOLDER:
        raise _too_large(selection)
    selection.entries.sort()
    return selection


def largest_parts(entries: list[Entry]) -> str:
    sizes = Counter[str]()
    for each in entries:
        sizes[top_of(each)] += each.size
    largest = sizes.most_common(_LARGEST_NAMED)
    return ", ".join(f"{name} ({in_units(size)})" for name, size in largest)


def _is_shared(folder: Path) -> bool:
    home = Path.home().resolve()
    is_personal = any(folder == (home / name).resolve() for name in _PERSONAL_FOLDERS)
    is_temporary = bool(folder.stat().st_mode & stat.S_ISVTX)
    return home.is_relative_to(folder) or is_personal or is_temporary


def _why_left_out(found: os.DirEntry[str], rules: IgnoreRules, *, is_script: bool) -> Reason | None:
    path, is_folder = Path(found.path), found.is_dir(follow_symlinks=False)
    if reason := reason_by_name(path, is_folder=is_folder):
        return reason
    if rule := rules.ignoring(found.path, is_folder=is_folder):
        if is_script:
            raise ConfigError(
                f"{path} is ignored by `{rule.line}` in {rule.file}, and ignored files are not "
                f"sent. Add the line `!{path.name}` to {path.with_name(OWN_FILE)}"
            )
        return Reason.IGNORED
    if is_folder:
        return Reason.GENERATED if is_generated(path) else None
    return None if found.is_symlink() or found.is_file() else Reason.SPECIAL


def _too_many(selection: Selection) -> ConfigError:
    counts = Counter(map(top_of, selection.entries)).most_common(_LARGEST_NAMED)
    parts = ", ".join(f"{name} ({count:,})" for name, count in counts if count > 1)
    return ConfigError(
        f"{selection.folder} has more than {MOST_ENTRIES:,} files and folders to send, which is "
        f"the limit. Most of those counted are in {parts or 'the folder itself'}. {HOW_TO_SHRINK}"
    )


def _too_large(selection: Selection) -> ConfigError:
    total = in_units(sum(each.size for each in selection.entries))
    return ConfigError(
        f"{selection.folder} has {total} to send, and the limit is {in_units(LARGEST_FOLDER)}. "
        f"Its largest parts are {largest_parts(selection.entries)}. {HOW_TO_SHRINK}"
    )


def top_of(entry: Entry) -> str:
    """The file or folder, at the top of the selection, that is or holds the entry."""
    top, slash, _ = entry.name.partition("/")
    return top + "/" * bool(slash or stat.S_ISDIR(entry.mode))
