"""A way to an API server, on loopback, that a test can cut."""

import asyncio
import re
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from controller import Connection


class Relay:
    def __init__(self, port):
        self._port, self._writers, self._is_cut = port, set(), False

    def cut(self):
        self._is_cut = True
        for writer in self._writers:
            writer.transport.abort()

    def mend(self):
        self._is_cut = False

    async def _serve(self, reader, writer):
        ends = [writer]
        try:
            if not self._is_cut:
                answers, onward = await asyncio.open_connection("127.0.0.1", self._port)
                ends.append(onward)
            if not self._is_cut and ends[1:]:
                self._writers.update(ends)
                await asyncio.gather(_pipe(reader, onward), _pipe(answers, writer))
        finally:
            for end in ends:
                end.transport.abort()
            self._writers.difference_update(ends)


async def _pipe(reader, writer):
    with suppress(OSError):
        while (data := await reader.read(65536)) and not writer.is_closing():
            writer.write(data)
    writer.close()


@asynccontextmanager
async def relay_to(connection, kubeconfig):
    """Writes `kubeconfig`. The relay has that `connection`, and its `server`."""
    text = Path(connection.kubeconfig).read_text()  # noqa: ASYNC240
    direct = re.search(r"https://127\.0\.0\.1:(\d+)", text)
    relay = Relay(int(direct[1]))
    async with await asyncio.start_server(relay._serve, "127.0.0.1", 0) as server:
        relay.server = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        kubeconfig.write_text(text.replace(direct[0], relay.server))
        relay.connection = Connection(kubeconfig)
        try:
            yield relay
        finally:
            relay.cut()
