"""Connects this process's standard streams and its terminal to a command in a pod."""

import os
import signal
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from tty import setraw

import anyio

from controller.errors import Error
from controller.types import ExecProcess

_CHUNK = 2**16  # bytes


async def attach(process: ExecProcess, *, stdin: bool, tty: bool) -> int:
    """Returns the command's exit code."""
    has_terminal = tty and sys.stdin.isatty()
    try:
        with _raw_mode() if has_terminal and stdin else nullcontext():
            async with anyio.create_task_group() as tasks:
                if has_terminal:
                    await process.resize(*os.get_terminal_size(sys.stdin.fileno()))
                    tasks.start_soon(_follow_size, process)
                if stdin:
                    tasks.start_soon(_send_input, process)
                async for stream, data in process:
                    file = (sys.stdout if stream == "stdout" else sys.stderr).buffer
                    file.write(data)
                    file.flush()
                tasks.cancel_scope.cancel()
    except* (Error, BrokenPipeError) as group:
        raise group.exceptions[0] from None
    return await process.wait()


@contextmanager
def _raw_mode() -> Iterator[None]:
    """Every key, Ctrl-C too, then goes to the pod's terminal, which also does the echoing."""
    before = termios.tcgetattr(sys.stdin)
    setraw(sys.stdin, termios.TCSANOW)  # The default would drop what was typed ahead.
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)


async def _follow_size(process: ExecProcess) -> None:
    with anyio.open_signal_receiver(signal.SIGWINCH) as changes:
        async for _ in changes:
            await process.resize(*os.get_terminal_size(sys.stdin.fileno()))


async def _send_input(process: ExecProcess) -> None:
    with suppress(BrokenPipeError):  # A command need not read all of its input.
        while data := await _read(sys.stdin.fileno()):
            await process.write(data)
    await process.close_stdin()


async def _read(descriptor: int) -> bytes:
    with suppress(PermissionError):  # A plain file cannot be polled, and is always ready.
        await anyio.wait_readable(descriptor)
    return os.read(descriptor, _CHUNK)
