"""`moorage run`, with a gauge of its asyncio tasks. Arguments: server, metrics port, settings."""

import asyncio
import sys

import anyio
from prometheus_client import Gauge

from controller import Connection, logs
from moorage import wiring
from moorage._preflight import preflight
from moorage.settings import Settings

if __name__ == "__main__":
    server, port, written = sys.argv[1:]
    connection, settings = Connection(server=server), Settings.model_validate_json(written)
    logs.configure("info", "json")
    anyio.run(preflight, settings, connection)
    manager = wiring.build(settings, connection=connection, metrics_address=f"127.0.0.1:{port}")
    tasks = Gauge("asyncio_tasks", "Tasks on the loop", registry=manager.registry)
    tasks.set_function(lambda: len(asyncio.all_tasks()))
    manager.serve()
