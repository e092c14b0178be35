"""Prints a line for each event of the demo, and in a terminal a live table below them."""

from collections.abc import Sequence
from typing import Self

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from controller.logs import printable
from moorage._demo.jobs import JobProgress
from moorage._jobs.lines import COLOURS


def plain(text: str, style: str = "") -> Text:
    """Returns text that cannot act as markup, or as an escape sequence."""
    return Text("\n".join(map(printable, text.split("\n"))), style)


class DemoScreen:
    def __init__(self, console: Console, tracked: Sequence[JobProgress]) -> None:
        self._console = console
        self._tracked = tracked
        self._width = max(len(progress.expected.name) for progress in tracked)
        self._printed: set[tuple[str, object]] = set()
        self._live = Live(console=console, auto_refresh=False) if console.is_interactive else None

    def __enter__(self) -> Self:
        for expected in (progress.expected for progress in self._tracked):
            self._console.print(
                plain(f"  {expected.name:{self._width}}  {expected.description}"), soft_wrap=True
            )
        self._console.print()
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._live:
            self._live.stop()

    def show(self, seconds: float) -> None:
        for progress in self._tracked:
            for identity, label, why in progress.history():
                if (progress.expected.name, identity) not in self._printed:
                    self._printed.add((progress.expected.name, identity))
                    self._print_event(seconds, progress.expected.name, label, why)
        if self._live:
            self._live.update(self._table(), refresh=True)

    def _print_event(self, seconds: float, name: str, label: str, why: str) -> None:
        head = Text.assemble(
            (f"{seconds:5.1f}s  ", "dim"), f"{name:{self._width}}  ", _stage(label)
        )
        if self._live and why:  # A grid wraps a long reason within its own column.
            row = Table.grid(padding=(0, 2))
            row.add_column(no_wrap=True)
            row.add_row(head, Text(printable(why), "dim"))
            self._console.print(row)
        else:
            self._console.print(head + Text(printable(why and f"  {why}")), soft_wrap=True)

    def _table(self) -> Table:
        table = Table(box=box.SIMPLE_HEAD, expand=True)
        table.add_column("NAME", no_wrap=True)
        table.add_column("STATE", no_wrap=True, width=len("Running/deleting"))
        table.add_column("RESTARTS", no_wrap=True)
        table.add_column("PODS", no_wrap=True, width=len("3 Succeeded"))
        table.add_column("WHY", ratio=1)
        for progress in self._tracked:
            table.add_row(
                progress.expected.name,
                _stage(progress.stage),
                str(progress.restarts),
                Text("\n").join(
                    Text(printable(f"{progress.pods.count(phase)} {phase}"), COLOURS.get(phase, ""))
                    for phase in sorted(set(progress.pods))
                ),
                Text(printable(progress.why)),
            )
        return table


def _stage(label: str) -> Text:
    return Text(printable(label), COLOURS.get(label.partition("/")[0], ""))
