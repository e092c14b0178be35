"""How `exec` and `port_forward` fail. tests/e2e/node shows them at work in real containers."""

import asyncio
import socket
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from controller import Client
from controller.errors import Forbidden, LeadershipLost, NotFound, StreamError, TransportError
from controller.testing import eventually, fake_context
from tests.runtime.http_peers import (
    Term,
    network_fixture,  # noqa: F401
    status,
    stay_silent,
    until,
)

V5, V4 = "v5.channel.k8s.io", "v4.channel.k8s.io"
SUCCESS = b'\x03{"status": "Success"}'


def pod(*containers, namespace="ns", **metadata):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "web", "namespace": namespace, **metadata},
        "spec": {"containers": [{"name": name, "image": "any"} for name in containers or ["main"]]},
    }


def with_state(state, phase="Running"):
    container = {"name": "main", "image": "any", "imageID": "", "ready": False, "restartCount": 0}
    return {"status": {"phase": phase, "containerStatuses": [container | {"state": state}]}}


RUNNING = with_state({"running": {}})


@pytest.fixture
async def client(sandbox):
    async with Client(sandbox.connection) as client:
        yield client


@pytest.fixture
async def scripted(network):
    """A client of a server that has one running pod, and answers each upgrade with a script."""

    async def connect(*upgrades, before_write=None, **options):
        remaining = list(upgrades)

        async def answer(request):
            if request.path == "/api/v1":
                served = {"name": "pods", "kind": "Pod", "namespaced": True}
                return web.json_response({"resources": [served]})
            if request.path.endswith("/web"):
                return web.json_response(pod(uid="1") | RUNNING)
            step = remaining.pop(0)
            return await step(request) if callable(step) else step

        peer, client = await network.serve_https(), Client()
        peer.default = answer
        client._api.use(await network.connect(peer.url, before_write=before_write, **options))
        return client, peer

    return connect


def sending(*messages, protocol=V5, then=None):
    async def handler(request):
        websocket = web.WebSocketResponse(protocols=[protocol])
        await websocket.prepare(request)
        for message in messages:
            await websocket.send_bytes(message)
        await (then(request) if then else websocket.close())
        return websocket

    return handler


async def cut(request):
    request.transport.close()


async def read_all(forward):
    reader, writer = await asyncio.open_connection(forward.host, forward.port)
    try:
        return await reader.read()
    finally:
        writer.close()


async def use(call, client, target):
    if call == "exec":
        await client.exec(target, ["true"])
    else:
        async with client.port_forward(target, 80) as forward:
            await read_all(forward)
        raise forward.problem


both = pytest.mark.parametrize("call", ["exec", "portforward"])


@both
async def test_a_pod_that_is_absent_or_replaced_is_named(client, namespace, call):
    with pytest.raises(NotFound, match=f"Pod {namespace}/web: it does not exist"):
        await use(call, client, pod(namespace=namespace))
    await client.create(pod(namespace=namespace))
    with pytest.raises(NotFound, match="another pod has taken its name"):
        await use(call, client, pod(namespace=namespace, uid="earlier"))


@both
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, "Pending.*Wait until"),
        (with_state({"terminated": {"exitCode": 1, "reason": "Error"}}, "Failed"), "that runs"),
    ],
)
async def test_a_pod_that_does_not_run_is_explained(client, namespace, call, change, expected):
    target = await client.patch(
        await client.create(pod(namespace=namespace)), change, subresource="status"
    )
    with pytest.raises(StreamError, match=f"Pod {namespace}/web: .*{expected}"):
        await use(call, client, target)


@both
async def test_a_missing_right_is_named(sandbox, client, namespace, call):
    target = await client.create(pod(namespace=namespace))
    await client.patch(target, RUNNING, subresource="status")
    account = f"--serviceaccount={namespace}:default"
    sandbox.kubectl("-n", namespace, "create", "role", "read", "--verb=get", "--resource=pods")
    sandbox.kubectl("-n", namespace, "create", "rolebinding", "read", "--role=read", account)
    async with Client(sandbox.service_account(namespace, "default")) as reader:

        async def is_refused():
            with pytest.raises(Forbidden) as caught:
                await use(call, reader, target)
            assert f"Pod {namespace}/web" in str(caught.value)
            assert str(caught.value).endswith(f"Allow get and create on pods/{call}")
            return True

        await eventually(is_refused)


@pytest.mark.parametrize(
    ("annotations", "container", "expected"),
    [
        ({}, None, "several containers. Pass container= one of main, side"),
        ({}, "typo", "no container 'typo'. Pass container= one of main, side"),
        ({"kubectl.kubernetes.io/default-container": "side"}, None, "'side' is not running"),
    ],
)
async def test_a_container_is_never_guessed(client, namespace, annotations, container, expected):
    target = await client.create(pod("main", "side", namespace=namespace, annotations=annotations))
    with pytest.raises(StreamError, match=expected):
        await client.exec(target, ["true"], container=container)


@pytest.mark.parametrize(
    ("command", "error"), [("ls -l", TypeError), (["sleep", 1], TypeError), ([], ValueError)]
)
async def test_a_command_is_a_list_of_strings(command, error):
    with pytest.raises(error, match="command is"):
        await Client().exec(pod(), command)


@both
async def test_the_fake_client_refuses(call):
    with pytest.raises(NotImplementedError, match="fake client cannot do api_client, exec or port"):
        await use(call, fake_context().client, pod())


@both
async def test_no_socket_is_opened_once_leadership_is_lost(scripted, call):
    term = Term()
    client, peer = await scripted(before_write=term.check)
    term.end()
    with pytest.raises(LeadershipLost):
        await use(call, client, pod())
    assert set(peer.seen("Upgrade")) == {None}


async def test_a_token_that_is_refused_for_a_socket_is_renewed(scripted, tmp_path):
    (tmp_path / "token").write_text("one")
    client, peer = await scripted(status(401), sending(SUCCESS), user={"tokenFile": "token"})
    (tmp_path / "token").write_text("two")
    assert (await client.exec(pod(), ["true"])).exit_code == 0
    assert peer.seen("Authorization")[-2:] == ["Bearer one", "Bearer two"]


@pytest.mark.parametrize("then", [None, cut])
async def test_output_without_an_exit_code_does_not_pass_for_a_result(scripted, then):
    client, _ = await scripted(sending(b"\x01half", then=then))
    with pytest.raises(TransportError, match=r"'cat' in Pod ns/web.*may be incomplete") as caught:
        await client.exec(pod(), ["cat", "hunter2"])
    assert "hunter2" not in str(caught.value)


async def test_an_old_server_runs_commands_but_is_given_no_input_that_cannot_end(scripted):
    client, _ = await scripted(*[sending(b"\x01", b"\x01hi", SUCCESS, protocol=V4)] * 2)
    assert (await client.exec(pod(), ["echo", "hi"])).stdout == b"hi"
    with pytest.raises(StreamError, match=r"needs Kubernetes 1\.30"):
        await client.exec(pod(), ["cat"], stdin="hi")


async def test_a_command_that_ends_while_its_input_is_being_sent_gives_its_result(scripted):
    client, _ = await scripted(sending(b"\x01done", SUCCESS))
    result = await client.exec(pod(), ["head"], stdin=bytes(2**25))
    assert (result.exit_code, result.stdout) == (0, b"done")


async def test_a_proxy_that_does_not_upgrade_is_suspected(scripted):
    client, _ = await scripted(web.Response(text="Welcome"))
    with pytest.raises(StreamError, match="lets WebSockets through"):
        await client.exec(pod(), ["true"])


@both
async def test_cancelling_closes_the_socket(scripted, call):
    opened, closed = asyncio.Event(), asyncio.Event()

    async def hold(request):
        opened.set()
        try:
            await stay_silent(request)
        finally:
            closed.set()

    client, _ = await scripted(sending(then=hold))
    task = asyncio.create_task(use(call, client, pod()))
    await opened.wait()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    await until(closed.is_set)


async def test_a_failed_connection_is_reported_and_the_next_one_works(scripted):
    port = b"\x00P\x00", b"\x01P\x00"
    client, _ = await scripted(sending(*port, b"\x00half", then=cut), sending(*port, b"\x00whole"))

    async def connect_twice():
        async with client.port_forward(pod(), 80) as forward:
            assert [await read_all(forward), await read_all(forward)] == [b"half", b"whole"]
            raise KeyError("mine")

    with capture_logs() as logs, pytest.raises(KeyError, match="mine") as caught:
        await connect_twice()
    (note,), (entry,) = caught.value.__notes__, logs
    assert "port 80 of Pod ns/web: the connection broke" in entry["error"]
    assert entry["error"] in note


async def test_a_forward_listens_on_loopback_alone_and_only_within_its_block(scripted):
    client, _ = await scripted()
    async with AsyncExitStack() as stack:
        forward = await stack.enter_async_context(client.port_forward(pod(), 80))
        with pytest.raises(StreamError, match=r"already in use.*Leave out local_port"):
            await client.port_forward(pod(), 80, local_port=forward.port).__aenter__()
        assert forward.host == "127.0.0.1"
        socket.create_server(("127.0.0.2", forward.port)).close()  # a wildcard would hold this too
    socket.create_server((forward.host, forward.port)).close()
