"""Authenticated requests and streams to one API server, as bytes."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import lru_cache
from typing import Self

import aiohttp
import anyio
import tenacity
from prometheus_client import CollectorRegistry
from yarl import URL

from controller._http.credentials import Credentials, CredentialSet, Headers
from controller._http.failures import NETWORK_ERRORS, is_transient, refusal, transport_error
from controller._http.kubeconfig import Connection, find_profile
from controller._http.metrics import NO_RESPONSE, RequestMetrics
from controller._http.pool import ConnectionPool, HttpRequest, ServerRoute
from controller._http.proxy import find_proxy
from controller._http.session import ForwardingSession
from controller.errors import ApiError, Error, Forbidden, TransportError, Unauthorized
from controller.logs import _logger

# This is client-go's limit for the retries that the server asks for with Retry-After.
MAX_RETRIES = 10
MAX_RECONNECTS = 2  # The limit is low, so that a server that is down is reported within seconds.
RECONNECT_DELAY = 1  # This is client-go's delay, in seconds.
# HTTP/1.1 carries one request on each connection, so this limits concurrent requests.
POOL_SIZE = 100
# Warnings can name objects, so the number of different ones has no bound.
REMEMBERED_WARNINGS = 1024
_CLOSE_TIMEOUT = 5  # seconds
_READS = ("GET", "HEAD", "OPTIONS")
_STREAM_QUERY = r"(?i)[?&](watch|follow)=(true|1)"
# This is the form in RFC 7234. Kubernetes uses only code 299.
_WARNING_TEXT = r'299 \S+ "((?:[^"\\]|\\.)*)"'


class Transport:
    """Use it in `async with`, which loads the credentials or raises ConfigError.

    A status other than 2xx raises an ApiError, and the lack of a complete answer a
    TransportError. After a 401 the credentials are refreshed and the request is sent once more.
    Paths must be percent-encoded already.
    """

    server: str
    """The API server's URL."""

    namespace: str
    """The namespace of the context or the service account, or else "default"."""

    def __init__(
        self,
        connection: Connection,
        *,
        user_agent: str,
        registry: CollectorRegistry | None = None,
        before_write: Callable[[], None] | None = None,
    ) -> None:
        """`before_write` may raise to keep a write from being sent."""
        self._before_write = before_write
        self._connection = connection
        self._user_agent = user_agent
        self._registry = CollectorRegistry() if registry is None else registry
        self._warned: dict[str, None] = {}
        self._resources = AsyncExitStack()

    async def __aenter__(self) -> Self:
        profile = await asyncio.to_thread(find_profile, self._connection)
        self.server, self.namespace = str(profile.url), profile.namespace
        proxy = find_proxy(profile.url, profile.cluster.proxy_url, os.environ)
        self._route = self.server + (f" (through {proxy.url})" if proxy else "")
        self._now = asyncio.get_running_loop().time
        self._metrics = RequestMetrics(self._registry, profile.url.raw_authority)
        self._credentials = Credentials(profile)
        await self._credentials.load()
        self._resources.push_async_callback(self._credentials.aclose)

        headers = {
            "User-Agent": self._user_agent,
            "Accept-Encoding": "identity" if profile.cluster.disable_compression else "gzip",
        }
        route = ServerRoute(profile.url, profile.cluster.tls_server_name, proxy, headers)
        # The pools are separate because watches hold their connections for minutes, and a backlog
        # of requests must not delay the renewal of the Lease.
        self._requests, self._election = (
            ConnectionPool(route, POOL_SIZE),
            ConnectionPool(route, POOL_SIZE),
        )
        self._streams = ConnectionPool(route, 0)
        # kubernetes-asyncio gets its own pool, because a program may fail to close its responses.
        self._forwarded = ConnectionPool(route, POOL_SIZE)
        for pool in (self._requests, self._election, self._streams, self._forwarded):
            self._resources.push_async_callback(pool.aclose)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        with anyio.move_on_after(_CLOSE_TIMEOUT, shield=True):
            await self._resources.aclose()

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        body: bytes | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
        timeout: float = 60,
        retry: bool = True,
        for_election: bool = False,
    ) -> bytes:
        """Returns the body of the answer within `timeout` seconds, retries included.

        With `retry`, a request is repeated when the server asks for that with Retry-After, and
        a GET also when its connection breaks. A request `for_election` has connections of its
        own and skips `before_write`, because it is what decides who may write.
        """
        until = self._now() + timeout
        pool = self._election if for_election else self._requests
        check = None if for_election or method in _READS else self._before_write
        headers: Headers = (("Accept", accept),)
        if body is not None:
            headers += (("Content-Type", content_type),)
        request = HttpRequest(method, _target(path, params), headers, body, until, None, check)
        try:
            return await self._fetch(pool, request)
        except (ApiError, TransportError) as error:
            if not retry or _retry_delay(method, error) is None:
                raise
            failure = error
        return await self._retry(pool, request, failure, until)

    @asynccontextmanager
    async def stream(
        self,
        path: str,
        *,
        params: Mapping[str, str],
        accept: str = "application/json",
        deadline: float | None,
        idle: float | None,
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """GETs a body in chunks as they arrive, which need not end where lines do.

        It fails with TransportError `deadline` seconds from now, or after `idle` seconds of
        silence.
        """
        until = None if deadline is None else self._now() + deadline
        request = HttpRequest(
            "GET", _target(path, params), (("Accept", accept),), None, until, idle
        )
        response = await self._send(self._streams, request)
        with closing(response):
            if not 200 <= response.status < 300:
                raise self._refusal(response, await self._read(response))
            yield _Chunks(response.content, self._route)

    def session(self) -> ForwardingSession:
        """A session for kubernetes-asyncio. It holds no connection until it is used."""
        return ForwardingSession(self.server, self._user_agent, self._forward)

    async def _forward(self, request: HttpRequest) -> aiohttp.ClientResponse:
        """Raises for a refused WebSocket. Any other status is for the caller to judge."""
        is_upgrade = any(name.lower() == "upgrade" for name, _ in request.headers)
        # An exec counts as a write, because a command in a pod can change anything.
        if is_upgrade or request.method not in _READS:
            request = request._replace(check=self._before_write)
        is_stream = is_upgrade or re.search(_STREAM_QUERY, request.target)
        response = await self._send(self._streams if is_stream else self._forwarded, request)
        if is_upgrade and response.status >= 300:
            raise self._refusal(response, await self._read(response))
        return response

    async def _fetch(self, pool: ConnectionPool, request: HttpRequest) -> bytes:
        response = await self._send(pool, request)
        body = await self._read(response)
        if 200 <= response.status < 300:
            return body
        raise self._refusal(response, body)

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        try:
            return await response.read()
        except NETWORK_ERRORS as error:
            raise transport_error(self._route, error) from error

    async def _send(self, pool: ConnectionPool, request: HttpRequest) -> aiohttp.ClientResponse:
        """Returns a response of any status, whose body is still to be read."""
        refused: CredentialSet | None = None
        while True:
            identity, start = self._credentials.current, self._now()
            if refused or start >= self._credentials.due:
                identity = await self._refresh(refused, request.until)
                start = self._now()
            try:
                response = await pool.send(request, identity)
            except NETWORK_ERRORS as error:
                self._metrics.observe(request.method, NO_RESPONSE, self._now() - start)
                if isinstance(error, aiohttp.ClientSSLError):
                    self._credentials.reread_soon()
                raise transport_error(self._route, error) from error

            self._metrics.observe(request.method, response.status, self._now() - start)
            if "Warning" in response.headers:
                self._log_warnings(response.headers.getall("Warning"))
            if response.status != 401 or refused:
                return response
            await self._read(response)
            refused = identity
            self._metrics.count_retry(request.method, response.status)

    async def _refresh(self, refused: CredentialSet | None, until: float | None) -> CredentialSet:
        try:
            async with asyncio.timeout_at(until):
                return await self._credentials.refresh(refused=refused)
        except TimeoutError as error:
            raise TransportError(
                f"timed out while the credentials for {self.server} were being renewed. "
                "If a credential plugin asks you to log in, do so and try again"
            ) from error

    async def _retry(
        self, pool: ConnectionPool, request: HttpRequest, failure: Error, until: float
    ) -> bytes:
        """Retry after a first failure. The first attempt bypasses tenacity, whose setup is slow."""
        method, failures = request.method, [failure]

        def delay(_: tenacity.RetryCallState) -> float:
            return _retry_delay(method, failures[-1]) or 0

        def exhausted(state: tenacity.RetryCallState) -> bool:
            return (
                len(failures) > MAX_RETRIES
                or sum(isinstance(each, TransportError) for each in failures) > MAX_RECONNECTS
                or self._now() + delay(state) >= until
            )

        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda e: _retry_delay(method, e) is not None),
            wait=delay,
            stop=exhausted,
            reraise=True,
        ):
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise failure
                self._metrics.count_retry(method, getattr(failures[-1], "code", NO_RESPONSE))
                try:
                    return await self._fetch(pool, request)
                except Error as error:
                    failures.append(error)
                    raise
        raise AssertionError("tenacity re-raises the last failure")

    def _refusal(self, response: aiohttp.ClientResponse, body: bytes) -> ApiError:
        failure = refusal(response, body)
        if isinstance(failure, Unauthorized | Forbidden) and self._credentials.are_withheld:
            cause = "got no credentials, which are sent only over TLS. Use an https:// server"
        elif not isinstance(failure, Unauthorized):
            return failure
        elif problem := self._credentials.current.problem:
            cause = f"refused the credentials. They could not be renewed: {problem}"
        else:
            cause = "refused the credentials. Log in again, or get a new kubeconfig"
        return type(failure)(
            f"{failure}: the API server at {self.server} {cause}",
            code=failure.code,
            reason=failure.reason,
            details=failure.details,
        )

    def _log_warnings(self, headers: list[str]) -> None:
        for quoted in re.findall(_WARNING_TEXT, ",".join(headers)):
            if quoted in self._warned:
                continue
            if len(self._warned) >= REMEMBERED_WARNINGS:
                del self._warned[next(iter(self._warned))]
            self._warned[quoted] = None
            text = re.sub(r"\\(.)", r"\1", quoted)
            _logger().warning("The API server warns", warning=text, server=self.server)


class _Chunks:
    """Iterates over a body. A generator would stay open if its reader stopped early."""

    def __init__(self, content: aiohttp.StreamReader, route: str) -> None:
        self._content = content
        self._route = route

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        try:
            chunk = await self._content.readany()
        except NETWORK_ERRORS as error:
            raise transport_error(self._route, error) from error
        if not chunk:
            raise StopAsyncIteration
        return chunk


def _retry_delay(method: str, error: BaseException) -> float | None:
    """Seconds until the request may be sent again, or None if it must not be."""
    if isinstance(error, ApiError):
        # A 504 says that the server stopped waiting for the write, not that it did not happen.
        if error.code == 504 and method == "POST":
            return None
        return error.retry_after if error.code == 429 or error.code >= 500 else None
    if isinstance(error, TransportError) and method == "GET" and is_transient(error.__cause__):
        return RECONNECT_DELAY
    return None


def _target(path: str, params: Mapping[str, str] | None) -> str:
    return f"{path}?{_query(tuple(params.items()))}" if params else path


@lru_cache(maxsize=64)  # Writes repeat a few queries over and over.
def _query(params: tuple[tuple[str, str], ...]) -> str:
    return URL().with_query(params).raw_query_string
