"""Prints logs: the lines to standard output, and the notices to standard error."""

import sys
from collections.abc import AsyncGenerator
from contextlib import aclosing

from controller.logs import printable
from moorage._jobs.lines import without_colours
from moorage._jobs.logs import LogEntry, LogNotice
from moorage._jobs.screen import note


async def print_logs(entries: AsyncGenerator[LogEntry, None], *, flush: bool) -> bool:
    """Returns whether no log was missing. `flush` lets a pipe have each line as it comes."""
    is_terminal, is_complete = sys.stdout.isatty(), True
    async with aclosing(entries):
        async for entry in entries:
            if isinstance(entry, LogNotice):
                sys.stdout.flush()
                note(entry.text)
                is_complete &= not entry.is_missing
            else:
                text = _for_terminal(entry.text) if is_terminal else entry.text
                print(entry.prefix + text, flush=flush)
    sys.stdout.flush()
    return is_complete


def _for_terminal(line: str) -> str:
    """A progress bar rewrites its line many times, and only the last version is shown."""
    return printable(without_colours(line.rstrip("\r").rpartition("\r")[2]).expandtabs())
