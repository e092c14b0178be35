"""The few requests that the sandbox makes itself. They block, so callers need no event loop."""

import http.client
import ssl
import time
from contextlib import suppress

import orjson

from controller._objects.kinds import Json
from controller.errors import Error, TransportError, _from_response

_TIMEOUT_SECONDS = 60.0  # This is the API server's own limit for one request.
_PROBE_SECONDS = 2.0  # Another process may have taken the port, and may accept and never answer.
# This is well under the 90 seconds after which the API server closes a connection.
_IDLE_SECONDS = 30.0


class BlockingApi:
    def __init__(self, host: str, port: int, tls: ssl.SSLContext) -> None:
        self.port = port
        self._host = host
        self._tls = tls
        self._idle: list[tuple[http.client.HTTPSConnection, float]] = []

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        answer: Json = orjson.loads(self._send(method, path, body, _TIMEOUT_SECONDS))
        return answer

    def is_ready(self) -> bool:
        return self.has("/readyz")

    def has(self, path: str) -> bool:
        try:
            self._send("GET", path, None, _PROBE_SECONDS)
        except Error:
            return False
        return True

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    def _send(self, method: str, path: str, body: Json | None, timeout: float) -> bytes:
        link = self._connection(timeout)
        content = None if body is None else orjson.dumps(body)
        try:
            link.request(method, path, content, {"Content-Type": "application/json"})
            response = link.getresponse()
            answer = response.read()
        except (OSError, http.client.HTTPException) as error:
            link.close()
            raise TransportError(f"the sandbox did not answer {method} {path}: {error}") from error
        self._idle.append((link, time.monotonic()))
        if response.status >= http.HTTPStatus.BAD_REQUEST:
            raise _from_response(response.status, answer)
        return answer

    def _connection(self, timeout: float) -> http.client.HTTPSConnection:
        """A connection that no other thread is using. Reusing one saves a handshake."""
        with suppress(IndexError):
            while True:
                link, since = self._idle.pop()
                if link.sock and time.monotonic() - since < _IDLE_SECONDS:
                    link.sock.settimeout(timeout)
                    return link
                link.close()
        return http.client.HTTPSConnection(
            self._host, self.port, context=self._tls, timeout=timeout
        )
