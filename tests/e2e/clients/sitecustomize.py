"""Keeps a client to the sandbox. Python loads this at its start, since it is on PYTHONPATH."""

import os
import sys
from pathlib import Path

HOST, PORT = os.environ["SANDBOX_ADDRESS"].split(":")


def refuse_other_hosts(event, args):
    if event in ("socket.connect", "socket.sendto"):
        address = args[1]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        address = args
    else:
        return
    if tuple(map(str, address[:2])) != (HOST, PORT):
        # On record, because a client may swallow the error.
        with (Path.home() / "strangers").open("a") as file:
            print(event, address, file=file)
        raise PermissionError(f"{address} is not the sandbox")


sys.addaudithook(refuse_other_hosts)
