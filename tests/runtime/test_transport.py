import asyncio
import select
import socket
import traceback
from contextlib import AsyncExitStack

import orjson
import pytest
import trustme
from aiohttp import web
from prometheus_client import CollectorRegistry
from structlog.testing import capture_logs
from yarl import URL

from controller import errors
from controller._http import Connection, Transport, pool
from controller._http import transport as module
from controller.errors import TransportError
from tests.runtime.http_peers import (
    Term,
    hang_up,
    inline,
    network_fixture,  # noqa: F401
    server_tls,
    status,
    stay_silent,
    until,
)

LEASE = "/apis/coordination.k8s.io/v1/namespaces/a/leases/b"


@pytest.fixture(autouse=True)
def _reconnect_at_once(monkeypatch):
    monkeypatch.setattr(module, "RECONNECT_DELAY", 0)


def busy(code=429, after="0"):
    return web.Response(status=code, text="Too many requests", headers={"Retry-After": after})


def streaming(then):
    async def handler(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"first")
        await then(request)
        return response

    return handler


def watch(transport, *, deadline=None, idle=None):
    return transport.stream("/watch", params={}, deadline=deadline, idle=idle)


async def test_a_request_arrives_as_given_under_the_servers_prefix(network):
    peer = await network.serve()
    transport = await network.connect(f"{peer.url}/k8s/clusters/c-1/", namespace="batch")
    params = {"labelSelector": "a in (b),c!=d", "continue": "x+y/%41&z=#"}
    answer = await transport.request(
        "PATCH", "/pods/a%2Fb", params=params, body=b"[]", content_type="a/b", accept="c/d"
    )
    (request,) = peer.requests
    assert (transport.server, transport.namespace) == (f"{peer.url}/k8s/clusters/c-1", "batch")
    assert request.path.startswith("/k8s/clusters/c-1/pods/a%2Fb?")
    assert (answer, request.body, dict(request.query)) == (b"ok", b"[]", params)
    sent = [request.headers[name] for name in ("Content-Type", "Accept", "User-Agent")]
    assert sent == ["a/b", "c/d", "tests/1"]


@pytest.mark.parametrize(
    ("code", "reason", "error"),
    [
        (404, "NotFound", errors.NotFound),
        (409, "AlreadyExists", errors.AlreadyExists),
        (429, "TooManyRequests", errors.TooManyRequests),
        (500, "InternalError", errors.ServerError),
    ],
)
async def test_a_refusal_without_retry_after_is_raised_at_once(network, code, reason, error):
    transport = await network.connect((await network.serve(status(code, reason))).url)
    with pytest.raises(error, match=f"because {reason}"):
        await transport.request("GET", "/")


async def test_retry_after_is_obeyed_ten_times_and_no_more(network):
    peer = await network.serve(*(busy(code) for code in [429, 503] * 5))
    transport = await network.connect(peer.url)
    assert await transport.request("POST", "/", body=b"{}") == b"ok"
    assert [request.body for request in peer.requests] == [b"{}"] * 11
    peer.script = [busy() for _ in range(11)]
    with pytest.raises(errors.TooManyRequests):
        await transport.request("GET", "/")
    assert len(peer.requests) == 22


@pytest.mark.parametrize(
    ("code", "after", "options", "reported"),
    [
        (429, "0", {"retry": False}, 0),
        (429, "3600", {}, 3600),  # beyond the timeout
        (429, "soon", {}, None),
        (403, "0", {}, 0),
        (504, "0", {}, 0),  # the object may have been created
    ],
)
async def test_a_post_is_not_repeated_in_vain_or_in_doubt(network, code, after, options, reported):
    transport = await network.connect((await network.serve(busy(code, after))).url)
    with pytest.raises(errors.ApiError) as caught:
        await transport.request("POST", "/", **options)
    assert (caught.value.code, caught.value.retry_after) == (code, reported)


async def test_a_get_survives_broken_connections(network):
    peer = await network.serve(hang_up, streaming(hang_up))
    assert await (await network.connect(peer.url)).request("GET", "/") == b"ok"


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
async def test_a_write_whose_outcome_is_unknown_is_never_repeated(network, method):
    peer = await network.serve(None, hang_up)
    transport = await network.connect(peer.url)
    await transport.request("GET", "/")  # a reused connection is what tempts aiohttp to repeat
    with pytest.raises(TransportError, match="connection broke"):
        await transport.request(method, "/", body=b"{}")
    assert len(peer.requests) == 2


async def test_a_server_that_is_down_is_named_after_three_tries(network):
    registry = CollectorRegistry()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        transport = await network.connect(f"https://{host}", registry=registry)
        with pytest.raises(TransportError, match=f"{host}: .*refused.*cluster is running"):
            await transport.request("GET", "/")
    labels = {"code": "<error>", "method": "GET", "host": host}
    assert registry.get_sample_value("rest_client_requests_total", labels) == 3


@pytest.mark.parametrize("timeout", [0.05, 0, -1])
@pytest.mark.parametrize("handler", [stay_silent, streaming(stay_silent)])
async def test_a_request_ends_by_its_timeout(network, handler, timeout):
    transport = await network.connect((await network.serve(handler)).url)
    with pytest.raises(TransportError, match="timed out"):
        await transport.request("GET", "/", timeout=timeout)


async def test_cancellation_is_not_retried_or_disguised(network):
    peer = await network.serve(busy(), stay_silent)
    task = asyncio.create_task((await network.connect(peer.url)).request("GET", "/"))
    await until(lambda: len(peer.requests) == 2)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


async def test_https_to_a_plain_port_says_so(network):
    transport = await network.connect((await network.serve()).url.replace("http", "https"))
    with pytest.raises(TransportError, match="speaks HTTPS"):
        await transport.request("GET", "/")


@pytest.mark.parametrize(
    ("path", "accept"), [("/a b", "*/*"), ("/a\r\nX: y", "*/*"), ("/", "*/*\r\nX: y")]
)
async def test_no_text_can_add_a_line_to_a_request(network, path, accept):
    peer = await network.serve()
    with pytest.raises((ValueError, TransportError), match="control character"):
        await (await network.connect(peer.url)).request("GET", path, accept=accept)
    assert not peer.requests


async def test_a_redirect_is_not_followed(network):
    elsewhere = await network.serve()
    peer = await network.serve(status(307, Location=elsewhere.url))
    with pytest.raises(errors.ApiError, match=f"redirects to '{elsewhere.url}'"):
        await (await network.connect(peer.url)).request("GET", "/")
    assert not elsewhere.requests


async def test_a_proxy_tunnels_tls_and_sees_only_its_own_password(network):
    authority, heads = trustme.CA(), []
    peer = await network.serve(tls=server_tls(authority, "kubernetes"))

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        back_reader, back_writer = await asyncio.open_connection("127.0.0.1", URL(peer.url).port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, back_writer), pipe(back_reader, writer))

    proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    cluster = {
        "proxy-url": f"http://me:pw@127.0.0.1:{proxy.sockets[0].getsockname()[1]}",
        "certificate-authority-data": inline(authority.cert_pem),
        "tls-server-name": "kubernetes",
    }
    transport = await network.connect(peer.url, cluster=cluster, user={"token": "hunter2"})
    assert await transport.request("GET", "/") == b"ok"
    proxy.close()
    assert b"Proxy-Authorization: Basic bWU6cHc=" in heads[0]
    assert b"hunter2" not in heads[0]
    assert peer.seen("Proxy-Authorization") == [None]


async def test_plain_http_takes_the_environments_proxy(network, monkeypatch):
    proxy = await network.serve()
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//me:pw@"))
    monkeypatch.setenv("NO_PROXY", "other.invalid")
    await (await network.connect("http://api.invalid")).request("GET", "/version")
    assert proxy.requests[0].path == "http://api.invalid/version"
    assert proxy.seen("Proxy-Authorization") == ["Basic bWU6cHc="]


async def test_a_proxys_refusal_does_not_show_its_password(network):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        url = f"http://me:hunter2@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        transport = await network.connect("https://api.invalid", cluster={"proxy-url": url})
        with pytest.raises(TransportError, match="the proxy answered 407") as caught:
            await transport.request("GET", "/")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


async def test_warnings_are_logged_once_each_in_bounded_memory(network, monkeypatch):
    monkeypatch.setattr(module, "REMEMBERED_WARNINGS", 2)
    headers = [r'299 - "a, \"b\"", 299 - "c"', '299 - "c"', '299 - "d"', r'299 - "a, \"b\""']
    peer = await network.serve(*(status(200, Warning=header) for header in headers))
    transport = await network.connect(peer.url)
    with capture_logs() as logs:
        for _ in headers:
            await transport.request("GET", "/")
    assert [entry["warning"] for entry in logs] == ['a, "b"', "c", "d", 'a, "b"']


async def test_several_clusters_count_into_one_registry(network):
    registry = CollectorRegistry()
    for peer in (await network.serve(busy()), await network.serve(busy())):
        await (await network.connect(peer.url, registry=registry)).request("PUT", "/")
        host = URL(peer.url).authority
        for name, labels, count in [
            ("requests_total", {"code": "429", "method": "PUT"}, 1),
            ("requests_total", {"code": "200", "method": "PUT"}, 1),
            ("request_retries_total", {"code": "429", "verb": "PUT"}, 1),
            ("request_duration_seconds_count", {"verb": "PUT"}, 2),
        ]:
            assert (
                registry.get_sample_value(f"rest_client_{name}", labels | {"host": host}) == count
            )


async def test_a_stream_leaves_retrying_to_its_caller(network):
    transport = await network.connect((await network.serve(busy(after="7"))).url)
    with pytest.raises(errors.TooManyRequests) as caught:
        await watch(transport).__aenter__()
    assert caught.value.retry_after == 7


async def test_a_cut_stream_is_not_mistaken_for_a_finished_one(network):
    received = asyncio.Event()

    async def cut(request):
        await received.wait()
        await hang_up(request)

    transport = await network.connect((await network.serve(streaming(cut))).url)
    async with watch(transport) as chunks:
        assert await anext(chunks) == b"first"
        received.set()
        with pytest.raises(TransportError, match="cut short"):
            await anext(chunks)


async def chatter(request):
    while True:
        request.transport.write(b"1\r\n.\r\n")
        await asyncio.sleep(0.005)


@pytest.mark.parametrize(
    ("handler", "limit", "expected"),
    [
        (stay_silent, {"idle": 0.1}, "fell silent"),
        (streaming(stay_silent), {"idle": 0.1}, "fell silent"),
        (streaming(stay_silent), {"deadline": 0.1}, "timed out"),
        (streaming(chatter), {"deadline": 0.1}, "timed out"),
    ],
)
async def test_a_stream_ends_at_its_limits(network, handler, limit, expected):
    transport = await network.connect((await network.serve(handler)).url)
    with pytest.raises(TransportError, match=expected):  # noqa: PT012 (either step may raise)
        async with watch(transport, **limit) as chunks:
            async for _ in chunks:
                pass


async def test_leaving_a_stream_closes_it_and_keeps_the_callers_error(network):
    closed = asyncio.Event()

    async def hold(request):
        try:
            await stay_silent(request)
        finally:
            closed.set()

    transport = await network.connect((await network.serve(streaming(hold))).url)
    with pytest.raises(TimeoutError, match="mine"):
        async with watch(transport):
            raise TimeoutError("mine")
    await until(closed.is_set)


async def test_a_long_wait_for_a_turn_is_not_blamed_on_the_address(network, monkeypatch):
    monkeypatch.setattr(module, "POOL_SIZE", 1)
    peer = await network.serve(stay_silent)
    transport = await network.connect(peer.url)
    first = asyncio.create_task(transport.request("GET", "/"))
    await until(lambda: peer.requests)
    monkeypatch.setattr(pool, "_CONNECT_TIMEOUT", 0.01)
    with pytest.raises(TransportError, match="timed out") as caught:
        await transport.request("GET", "/", timeout=0.05)
    assert "connecting" not in str(caught.value)
    first.cancel()


async def test_watches_requests_and_the_election_do_not_wait_for_each_other(network, monkeypatch):
    monkeypatch.setattr(module, "POOL_SIZE", 1)
    peer = await network.serve(*[streaming(stay_silent)] * 3, stay_silent)
    transport = await network.connect(peer.url)
    async with AsyncExitStack() as stack:
        for _ in range(3):
            await stack.enter_async_context(watch(transport, deadline=30))
        stack.callback(asyncio.create_task(transport.request("GET", "/slow")).cancel)
        await until(lambda: len(peer.requests) == 4)
        assert await transport.request("PUT", LEASE, for_election=True) == b"ok"


async def test_a_programs_own_lease_waits_its_turn_like_any_request(network, monkeypatch):
    monkeypatch.setattr(module, "POOL_SIZE", 1)
    peer = await network.serve(stay_silent)
    transport = await network.connect(peer.url)
    first = asyncio.create_task(transport.request("GET", "/slow"))
    await until(lambda: peer.requests)
    with pytest.raises(TransportError, match="timed out"):
        await transport.request("PUT", LEASE, timeout=0.05)
    assert len(peer.requests) == 1
    first.cancel()


async def test_only_reads_and_the_election_pass_once_leadership_is_lost(network):
    peer, term = await network.serve(), Term()
    transport = await network.connect(peer.url, before_write=term.check)
    term.end()
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        for body in (b"{}", None):
            with pytest.raises(errors.LeadershipLost):
                await transport.request(method, LEASE, body=body)
    await transport.request("GET", LEASE)
    await transport.request("PUT", LEASE, body=b"{}", for_election=True)
    assert [request.method for request in peer.requests] == ["GET", "PUT"]


async def test_a_write_that_waited_for_a_connection_is_checked_afterwards(network, monkeypatch):
    monkeypatch.setattr(module, "POOL_SIZE", 1)
    term = Term()

    async def end_the_term(request):
        term.end()
        return web.Response()

    peer = await network.serve(end_the_term)
    transport = await network.connect(peer.url, before_write=term.check)
    read, write = transport.request("GET", "/"), transport.request("PUT", "/", body=b"{}")
    _, outcome = await asyncio.gather(read, write, return_exceptions=True)
    assert isinstance(outcome, errors.LeadershipLost)
    assert len(peer.requests) == 1


async def test_no_other_task_runs_between_the_check_and_the_write(network):
    """Such a task could block the event loop until the term is over."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        loop = asyncio.get_running_loop()
        arrived = loop.create_future()

        def look():
            with server.accept()[0] as connection:
                readable, _, _ = select.select([connection], [], [], 30)
                arrived.set_result(connection.recv(4096) if readable else b"")

        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        transport = await network.connect(url, before_write=lambda: loop.call_soon(look))
        with pytest.raises(TransportError):
            await transport.request("PUT", "/", body=b"{}")
    assert arrived.result().endswith(b"\r\n\r\n{}")


def test_connections_probe_for_a_dead_peer():
    with pool._keepalive_socket((socket.AF_INET, socket.SOCK_STREAM, 0, "", ())) as sock:
        idle = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE
        assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert sock.getsockopt(socket.IPPROTO_TCP, idle) == 30


async def test_a_real_api_server_answers_refuses_and_streams(sandbox, namespace):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    body = orjson.dumps({"metadata": {"name": "a"}, "surplus": 1})
    async with Transport(Connection(sandbox.kubeconfig), user_agent="tests/1") as transport:
        with capture_logs() as logs:
            await transport.request("POST", path, body=body)
        assert [entry["warning"] for entry in logs] == ['unknown field "surplus"']
        with pytest.raises(errors.AlreadyExists):
            await transport.request("POST", path, body=body)
        params = {"watch": "true", "fieldSelector": "metadata.name=a"}
        async with transport.stream(path, params=params, deadline=30, idle=30) as chunks:
            assert (await anext(chunks)).startswith(b'{"type":"ADDED"')
