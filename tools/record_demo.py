"""Runs `moorage demo` as in a terminal, and draws its screen just after a team has reclaimed."""

import io
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

PICTURE = Path(__file__).parents[1] / "docs/demo.svg"
COLUMNS, ROWS = 110, 38
TERMINAL = {"TERM": "xterm-256color", "COLUMNS": str(COLUMNS), "FORCE_COLOR": "1", "NO_COLOR": ""}
ERASE, UP = "\x1b[2K", "\x1b[1A"  # all that rich needs to redraw a table
WAITING = re.compile(r"(?m)^ +waiting +Pending .* needs [\s\S]*^ +owner +Running ")
FIRST = re.compile(r"\d+ jobs, on ")  # what comes before may name a folder of this machine
# rich's own template loads a font from the web.
TEMPLATE = """\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}">
<style>
.{unique_id}-matrix, .{unique_id}-title {{
  font: {char_height}px Menlo, Consolas, "DejaVu Sans Mono", monospace
}}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


def screens(output: str) -> Iterator[list[Text]]:
    """What the terminal holds before each redraw."""
    lines = [""]
    for piece in re.split(f"(\r|\n|{re.escape(ERASE)}|{re.escape(UP)})", output):
        if piece == "\r":
            yield [Text.from_ansi(line) for line in lines]
        elif piece == "\n":
            lines.append("")
        elif piece == UP:
            lines.pop()
        elif piece == ERASE:
            lines[-1] = ""
        else:
            lines[-1] += re.sub(r"\x1b\[\?25[hl]", "", piece)  # the cursor, shown or hidden


def draw(screen: list[Text]) -> str:
    start = next(n for n, line in enumerate(screen) if FIRST.match(line.plain))
    console = Console(file=io.StringIO(), record=True, width=COLUMNS)
    for line in Text("\n").join(screen[start:][-ROWS:]).split():
        console.print(line)
    return console.export_svg(
        title="moorage demo", theme=MONOKAI, code_format=TEMPLATE, unique_id="demo"
    )


if __name__ == "__main__":
    command = [Path(sys.executable).with_name("moorage"), "demo"]
    output = subprocess.check_output(command, env=os.environ | TERMINAL).decode()
    waiting = [each for each in screens(output) if WAITING.search(Text("\n").join(each).plain)]
    if not waiting:
        sys.exit(
            "no screen shows a job that waits while the owner runs: has the demo's table changed?"
        )
    # In the last of them, the lines of events are a frame ahead of the table.
    middle = waiting[len(waiting) // 2]
    PICTURE.write_text(draw(middle), encoding="utf-8")
