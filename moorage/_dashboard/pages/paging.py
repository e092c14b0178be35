"""Cuts a long list into pages, so that a browser never gets thousands of rows."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import TypeVar

from controller import Json

T = TypeVar("T")

ROWS = 50


def paged(items: Sequence[T], page: int, row: Callable[[T], Json]) -> Json:
    """Pages count from 1. A list may have become shorter, so a page past its end is the last."""
    pages = max(ceil(len(items) / ROWS), 1)
    page = min(max(page, 1), pages)
    rows = [row(each) for each in items[(page - 1) * ROWS : page * ROWS]]
    return {"rows": rows, "total": len(items), "page": page, "pages": pages}
