"""Prints escaped lines: coloured and wrapped for a terminal, and plain for a pipe."""

import io
import json
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, Self, TextIO, TypeAlias

from rich.console import Console
from rich.live import Live
from rich.segment import Segment, Segments
from rich.style import Style

from controller import Json
from controller.logs import printable
from controller.manifests import to_yaml
from moorage._jobs.lines import StyledLine, text_of

OutputFormat: TypeAlias = Literal["json", "yaml"]

_NARROWEST = 24  # columns, for a wrapped cell


class Screen:
    """When it is used as a context manager, the last frame is removed on exit."""

    def __init__(self, file: TextIO) -> None:
        if isinstance(file, io.TextIOWrapper):  # Its encoding may lack a character of a user's.
            file.reconfigure(errors="backslashreplace")
        self._file = file
        self._console = Console(file=file)
        self._live: Live | None = None
        self.is_live = self._console.is_interactive

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._live:
            self._live.stop()

    def print(self, lines: Iterable[StyledLine]) -> None:
        if self._console.is_terminal:
            self._console.print(_segments(self._wrapped(lines)), end="", crop=False)
        else:
            self._file.write("".join(f"{text_of(line)}\n" for line in lines))
            self._file.flush()

    def frame(self, lines: Sequence[StyledLine]) -> None:
        """Replaces the previous frame. Call it only if `is_live`."""
        if self._live is None:
            self._live = Live(console=self._console, auto_refresh=False, transient=True)
            self._live.start()
        height = self._console.height - 2
        fitted = list(self._wrapped(lines[: height + 1]))
        if len(fitted) > height:
            fitted[height:] = [[("...", "dim")]]
        self._live.update(_segments(fitted), refresh=True)

    def _wrapped(self, lines: Iterable[StyledLine]) -> Iterator[StyledLine]:
        """The last piece wraps within its own column. A link stays whole."""
        width = self._console.width
        for line in lines:
            *head, (text, style) = [(printable(text), style) for text, style in line] or [("", "")]
            start = sum(len(each) for each, _ in head)
            if start + len(text) <= width or " " not in text:
                yield [*head, (text, style)]
                continue
            if width - start < _NARROWEST:
                yield head
                head = [(" " * (start := 4), "")]
            columns = max(width - start, _NARROWEST)
            for part in textwrap.wrap(
                text, columns, break_long_words=False, break_on_hyphens=False
            ):
                yield [*head, (part, style)]
                head = [(" " * start, "")]


def _segments(lines: Iterable[StyledLine]) -> Segments:
    segments = []
    for line in lines:
        segments += [Segment(text, Style.parse(style) if style else None) for text, style in line]
        segments.append(Segment.line())
    return Segments(segments)


def note(text: str) -> None:
    """Prints to standard error, so that the note never mixes with what a script reads."""
    print(f"moorage: {printable(text)}", file=sys.stderr, flush=True)


def dump(objects: Sequence[Json], output: OutputFormat, *, as_list: bool) -> None:
    """Prints the objects as `kubectl get` does, without their managed fields."""
    objects = [
        obj | {"metadata": {k: v for k, v in obj["metadata"].items() if k != "managedFields"}}
        for obj in objects
    ]
    if as_list:
        objects = [{"apiVersion": "v1", "kind": "List", "items": objects}]
    if output == "yaml":
        sys.stdout.write(to_yaml(objects))
    else:  # The output is ASCII, because JSON would leave control characters above 127 unescaped.
        sys.stdout.writelines(json.dumps(obj, indent=2) + "\n" for obj in objects)
    sys.stdout.flush()
