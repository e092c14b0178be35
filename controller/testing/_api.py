"""The few requests that the sandbox makes itself. They block, so callers need no event loop."""

import http.client
import ssl
from contextlib import closing

import orjson

from controller._kinds import Json
from controller.errors import Error, TransportError, _from_response

_TIMEOUT_SECONDS = 60.0  # the API server's own limit for one request
_PROBE_SECONDS = 2.0  # whoever took our port may accept and never answer


class Api:
    def __init__(self, host: str, port: int, tls: ssl.SSLContext) -> None:
        self.port = port
        self._host = host
        self._tls = tls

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

    def _send(self, method: str, path: str, body: Json | None, timeout: float) -> bytes:
        link = http.client.HTTPSConnection(
            self._host, self.port, context=self._tls, timeout=timeout
        )
        content = None if body is None else orjson.dumps(body)
        try:
            with closing(link):
                link.request(method, path, content, {"Content-Type": "application/json"})
                response = link.getresponse()
                answer = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise TransportError(f"the sandbox did not answer {method} {path}: {error}") from error
        if response.status >= http.HTTPStatus.BAD_REQUEST:
            raise _from_response(response.status, answer)
        return answer
