"""The demo on screen: a line for each thing that happens, and in a terminal a live table below."""

from collections.abc import Sequence
from typing import Self

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from controller.logs import printable
from moorage._demo.scenes import Take
from moorage._jobs.lines import COLOURS


def plain(text: str, style: str = "") -> Text:
    """Text that cannot act as markup, or as an escape sequence."""
    return Text("\n".join(map(printable, text.split("\n"))), style)


class View:
    def __init__(self, console: Console, takes: Sequence[Take]) -> None:
        self._console = console
        self._takes = takes
        self._width = max(len(take.scene.name) for take in takes)
        self._told: set[tuple[str, object]] = set()
        self._live = Live(console=console, auto_refresh=False) if console.is_interactive else None

    def __enter__(self) -> Self:
        for scene in (take.scene for take in self._takes):
            self._console.print(
                plain(f"  {scene.name:{self._width}}  {scene.story}"), soft_wrap=True
            )
        self._console.print()
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._live:
            self._live.stop()

    def show(self, seconds: float) -> None:
        for take in self._takes:
            for identity, label, why in take.history():
                if (take.scene.name, identity) not in self._told:
                    self._told.add((take.scene.name, identity))
                    self._tell(seconds, take.scene.name, label, why)
        if self._live:
            self._live.update(self._table(), refresh=True)

    def _tell(self, seconds: float, name: str, label: str, why: str) -> None:
        head = Text.assemble(
            (f"{seconds:5.1f}s  ", "dim"), f"{name:{self._width}}  ", _stage(label)
        )
        if self._live and why:  # a grid wraps a long reason within its own column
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
        for take in self._takes:
            table.add_row(
                take.scene.name,
                _stage(take.stage),
                str(take.restarts),
                Text("\n").join(
                    Text(printable(f"{take.pods.count(phase)} {phase}"), COLOURS.get(phase, ""))
                    for phase in sorted(set(take.pods))
                ),
                Text(printable(take.why)),
            )
        return table


def _stage(label: str) -> Text:
    return Text(printable(label), COLOURS.get(label.partition("/")[0], ""))
