"""Git's ignore rules and those of `.moorageignore`. Git itself need not be installed."""

import codecs
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from pathspec import PathSpec

OWN_FILE, _GIT_FILE = ".moorageignore", ".gitignore"
# pathspec also matches all that is below a match. So `!logs/` would bring back a `logs/a.tmp` that
# another rule ignores, which git does not. This ends each pattern and each path, to prevent that.
_END = "\0"
_EXCLUDES_FILE = re.compile(r'^\s*excludesfile\s*=\s*"?([^"#;\n]*[^"#;\s])', re.I | re.M)


class IgnoreRule(NamedTuple):
    file: Path
    line: str
    pattern: re.Pattern[str]
    start: int | None
    """Where in an absolute path the pattern begins. None if it is for the last name alone."""


@dataclass(frozen=True)
class IgnoreRules:
    """Those that apply in one folder. The last match decides, and ours come after git's."""

    of_git: tuple[IgnoreRule, ...] = ()
    ours: tuple[IgnoreRule, ...] = ()

    @classmethod
    def above(cls, folder: Path) -> Self:
        """The user's own rules, and those from the root of the repository down to the folder."""
        lineage = [folder, *folder.parents]
        root = next(filter(_is_repository, lineage), folder)
        rules = cls() if _is_repository(root) else cls(_excludes(root))
        for child in reversed(lineage[: lineage.index(root)]):
            rules = rules.within(child.parent)
            if rule := rules.ignoring(str(child), is_folder=True):  # and so all that is in it
                everything = rule._replace(line=rule.line.rstrip("/"), pattern=re.compile(""))
                rules = cls(rules.of_git, (*rules.ours, everything))
        return rules

    def within(self, folder: Path) -> Self:
        excludes = _excludes(folder) if _is_repository(folder) else ()
        return type(self)(
            (*self.of_git, *excludes, *_read(folder / _GIT_FILE, folder)),
            (*self.ours, *_read(folder / OWN_FILE, folder)),
        )

    def ignoring(self, path: str, *, is_folder: bool) -> IgnoreRule | None:
        """The rule that ignores an entry of this folder, given its absolute path."""
        path = path.replace("\n", "?") + _END
        name = path.rpartition("/")[2]
        for rule in reversed(self.of_git + self.ours):
            matches = rule.pattern.search(name if rule.start is None else path[rule.start :])
            if matches and (is_folder or not rule.line.endswith("/")):
                return None if rule.line.startswith("!") else rule
        return None


def _is_repository(folder: Path) -> bool:
    return (folder / ".git").exists()


def _excludes(root: Path) -> tuple[IgnoreRule, ...]:
    """The user's own rules, and those that a repository keeps outside its tracked files."""
    git = root / ".git"
    if link := _text(git).partition("gitdir:")[2].strip():  # of a submodule or a worktree
        git = root / link / _text(root / link / "commondir").strip()
    own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
    configs = own / "config", Path.home() / ".gitconfig", git / "config"
    named = [name for config in configs for name in _EXCLUDES_FILE.findall(_text(config))]
    of_user = root / Path(named[-1]).expanduser() if named else own / "ignore"
    return (*_read(of_user, root), *_read(git / "info" / "exclude", root))


def _read(file: Path, folder: Path) -> Iterator[IgnoreRule]:
    start = len(str(folder).rstrip("/")) + 1
    for written in _text(file).splitlines():
        line = re.sub(r"(?<!\\)[ \t]+$", "", written)
        if not (glob := re.sub(r"/\*\*$", "/**/*", line.removesuffix("/"))).strip("!"):
            continue
        try:
            patterns = PathSpec.from_lines("gitignore", [glob + _END]).patterns
        except (ValueError, re.error):  # Git also passes over a pattern that is not valid.
            continue
        for regex in filter(None, (each.regex for each in patterns)):
            yield IgnoreRule(file, line, regex, start if "/" in glob else None)


def _text(file: Path) -> str:
    """It is empty if there is no such file. PowerShell saves text as UTF-16."""
    data = file.read_bytes() if file.is_file() else b""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    return os.fsdecode(data.removeprefix(codecs.BOM_UTF8))
