"""What the views are made of: pieces of text with a style, which nothing parses as markup."""

from collections.abc import Sequence
from typing import TypeAlias

from controller.logs import printable

Piece: TypeAlias = tuple[str, str]
"""Text, and the name of a style of rich's."""
Line: TypeAlias = list[Piece]

COLOURS = {
    **dict.fromkeys(("Pending", "Queued", "WaitingForResources"), "yellow"),
    **dict.fromkeys(("Initializing", "Running"), "cyan"),
    **dict.fromkeys(("Completed", "Succeeded"), "green"),
    **dict.fromkeys(("Failed", "Aborted"), "red"),
}
_GAP = 3  # spaces, as in kubectl's tables
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


def state(name: str) -> Piece:
    return name, COLOURS.get(name, "")


def columns(rows: Sequence[Sequence[Piece | str]], indent: str = "") -> list[Line]:
    """Aligned. The last column is the one that may be long."""
    cells = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(len(printable(text)) for text, _ in each) for each in zip(*cells, strict=True)]
    lines = []
    for *first, last in cells:
        padded = [
            (printable(text).ljust(width + _GAP), style)
            for (text, style), width in zip(first, widths, strict=False)
        ]
        lines.append([(indent, ""), *padded, last])
    return lines


def heading(*names: str) -> list[Piece | str]:
    return [(name, "bold") for name in names]


def span(seconds: float) -> str:
    """In the largest unit of which there are two: 119s, 2m, 47h, 2d."""
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), ("s", 1))
    return f"{int(max(seconds, 0) // size)}{unit}"


def text_of(line: Line) -> str:
    return printable("".join(text for text, _ in line)).rstrip()
