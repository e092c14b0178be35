#!/usr/bin/env python3
"""Makes a rank's uncaught exception its container's termination message.

This file runs in the user's image, on Python 3.6 or later. torchrun starts it in place of Python
for each rank. It then becomes that Python, which imports it once more as sitecustomize.
"""

import fcntl
import json
import os
import re
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

FOLDER = str(Path(__file__).parent)
LOST_PEER = (
    r"(?is)(gloo|nccl|tcpstore|c10d).*(connection (closed|reset|refused)|broken pipe"
    r"|remote process exit|ncclRemoteError|was aborted)|DistNetworkError"
)


def become_python() -> None:
    """Runs the Python that runs torchrun, as torchrun itself would."""
    parent = os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes().partition(b"\0")[0])
    python = parent if "python" in Path(parent).name else sys.executable
    os.environ["PYTHONPATH"] = ":".join(filter(None, (FOLDER, os.environ.get("PYTHONPATH"))))
    os.execvp(python, [python, *sys.argv[1:]])


def install_hook() -> None:
    """Leaves the path as the image has it, and runs the sitecustomize that this one hides."""

    def hook(*exception):  # type: ignore[no-untyped-def]
        sys.__excepthook__(*exception)
        with suppress(OSError):
            report(exception[1])

    sys.excepthook = hook
    sys.path.remove(FOLDER)
    rest = os.environ.pop("PYTHONPATH").partition(":")[2]
    if rest:
        os.environ["PYTHONPATH"] = rest
    this = sys.modules.pop(__name__)
    with suppress(ImportError):
        __import__(__name__)
    sys.modules.setdefault(__name__, this)


def report(error: BaseException) -> None:
    """Writes a line of JSON and the traceback, within the kubelet's limit of 4,096 bytes."""
    raised_at, kind = time.time(), type(error)
    summary = f"{kind.__name__}: {error}" if str(error) else kind.__name__
    lost_peer = isinstance(error, RuntimeError) and bool(re.search(LOST_PEER, summary))
    line = summary.partition("\n")[0].encode(errors="replace")[:300].decode(errors="ignore")
    head = {"rank": os.getenv("RANK"), "time": raised_at, "lostPeer": lost_peer, "error": line}
    text = "".join(traceback.format_exception(kind, error, error.__traceback__))
    data = text.encode(errors="replace")
    if len(data) > 2000:  # the script's own frames come first, and the error last
        data = data[:600] + b"...\n  ..." + data[-1390:]
    if lost_peer:  # if that peer is in this pod, torchrun now stops this rank, and names the peer
        time.sleep(2)
    with Path(os.environ["MOORAGE_TERMINATION_LOG"]).open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        first = file.readline()
        if not first or (b'"lostPeer": true' in first and not lost_peer):
            file.seek(0)
            file.write(json.dumps(head).encode() + b"\n" + data)
            file.truncate()


if __name__ == "__main__":
    become_python()
elif __name__ == "sitecustomize":
    install_hook()
