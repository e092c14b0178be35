"""Loopback servers that misbehave on cue, and kubeconfigs that point at them."""

import asyncio
import base64
import ssl
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
import trustme
import yaml
from aiohttp import web

from controller._http import Connection, Transport
from controller.errors import LeadershipLost


def kubeconfig(server="https://api.invalid", *, cluster=None, user=None, name="main", **context):
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
        "clusters": [{"name": name, "cluster": {"server": server, **(cluster or {})}}],
        "users": [{"name": name, "user": user or {}}],
    }


def write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(document))
    return path


def inline(pem):
    return base64.b64encode(pem.bytes()).decode()


def server_tls(authority, name="127.0.0.1", *, clients=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    if clients:
        clients.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def status(code, reason="", **headers):
    body = {"kind": "Status", "code": code, "reason": reason, "message": f"because {reason}"}
    return web.json_response(body, status=code, headers=headers)


async def hang_up(request):
    request.transport.abort()
    return web.Response()


async def stay_silent(request):
    await asyncio.Event().wait()


class Term:
    """A term of leadership, whose `check` is a transport's `before_write`."""

    is_over = False

    def end(self):
        self.is_over = True

    def check(self):
        if self.is_over:
            raise LeadershipLost("the term is over")


class Peer:
    """Answers with its script, then with `default`. A step is a response or a handler."""

    url: str

    def __init__(self, script):
        self.script = list(script)
        self.default = None
        self.requests = []

    def seen(self, header):
        return [request.headers.get(header) for request in self.requests]

    async def handle(self, request):
        body = await request.read()
        certificate = request.transport.get_extra_info("peercert")
        self.requests.append(
            SimpleNamespace(
                method=request.method,
                path=request.raw_path,
                query=request.query,
                headers=request.headers,
                body=body,
                client=certificate and certificate["subjectAltName"][0][1],
                address=request.transport.get_extra_info("peername"),
            )
        )
        step = self.script.pop(0) if self.script else self.default
        if step is None:
            return web.Response(body=b"ok")
        return await step(request) if callable(step) else step


class Network:
    def __init__(self, directory, stack):
        self._directory = directory
        self._stack = stack
        self._clusters = {}

    async def serve(self, *script, tls=None):
        peer = Peer(script)
        server = web.Server(peer.handle, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls, backlog=512).start()
        peer.url = f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
        return peer

    async def serve_https(self, *script):
        """With a certificate that `connection` and `connect` trust."""
        authority = trustme.CA()
        peer = await self.serve(*script, tls=server_tls(authority))
        self._clusters[peer.url] = {"certificate-authority-data": inline(authority.cert_pem)}
        return peer

    def connection(self, url, *, cluster=None, **options):
        cluster = self._clusters.get(url, {}) | (cluster or {})
        document = kubeconfig(url, cluster=cluster, **options)
        return Connection(write(self._directory / "kubeconfig", document))

    async def connect(self, url, *, registry=None, before_write=None, **options):
        transport = Transport(
            self.connection(url, **options),
            user_agent="tests/1",
            registry=registry,
            before_write=before_write,
        )
        return await self._stack.enter_async_context(transport)


@pytest.fixture(name="network")
async def network_fixture(tmp_path):
    async with AsyncExitStack() as stack:
        yield Network(tmp_path, stack)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110 (the condition may be about another process)
            await asyncio.sleep(0.005)
