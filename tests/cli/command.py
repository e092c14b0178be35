"""Runs `moorage` as a user does."""

import io
import os
import socket
import subprocess
import sys
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from moorage.cli import main

PROGRAM = Path(sys.executable).with_name("moorage")
PATIENCE_S = 240
_EXIT_S = 10


@dataclass
class Command:
    env: dict[str, str]
    folder: Path
    program: Path = PROGRAM

    def __call__(self, *args, **variables):
        return subprocess.run(
            [self.program, *args],
            env=self.env | variables,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )

    def succeeds(self, *args, **variables):
        result = self(*args, **variables)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def refuses(self, *args, **variables):
        """Return the one message with which it failed."""
        result = self(*args, **variables)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        first, *rest = result.stderr.splitlines()
        assert first.startswith("moorage: "), result.stderr
        assert all(line.startswith("  ") for line in rest), result.stderr
        assert "Traceback" not in result.stderr
        return result.stderr

    @contextmanager
    def running(self, *args):
        """Yield the process, and a function that returns what it has printed so far."""
        output = self.folder / "output"
        with output.open("w") as file:
            process = subprocess.Popen(
                [self.program, *args], env=self.env, cwd=self.folder, stdout=file, stderr=file
            )

        def printed():
            if process.poll():
                raise RuntimeError(f"moorage exited with {process.poll()}: {output.read_text()}")
            return output.read_text()

        try:
            yield process, printed
        finally:
            process.terminate()  # so that a manager releases its Lease for the next test
            with suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_S)
            process.kill()
            process.wait()


class InProcess(Command):
    """Calls `main`, and saves the second or two that an interpreter spends on imports."""

    def __call__(self, *args, stdin=b"", **variables):
        out, err, status = io.StringIO(), io.StringIO(), 0
        with (
            patch.dict(os.environ, self.env | variables, clear=True),
            patch.multiple(
                sys,
                argv=["moorage", *map(str, args)],
                stdin=io.TextIOWrapper(io.BytesIO(stdin)),
                stdout=out,
                stderr=err,
                excepthook=sys.excepthook,  # typer replaces it
            ),
            chdir(self.folder),
        ):
            try:
                main()
            except SystemExit as exit:
                status = exit.code or 0
        if isinstance(status, str):  # as the interpreter does
            print(status, file=err)
            status = 1
        return subprocess.CompletedProcess(args, status, out.getvalue(), err.getvalue())


@contextmanager
def taken_port(*, listening):
    """A loopback port that nobody else can have. Unless `listening`, it refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        if listening:
            holder.listen()
        yield holder.getsockname()[1]
