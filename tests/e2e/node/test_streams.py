"""`exec` and `port_forward`, through a real kubelet and container runtime."""

import asyncio
import hashlib
import io
import random
import tarfile

import pytest

from controller.errors import NotFound, StreamError
from controller.k8s.core.v1 import Pod
from controller.testing import eventually
from tests.e2e.node.cluster import PATIENCE_S
from tests.runtime import manual

LARGE = random.Random(0).randbytes(8 * 2**20)
ECHO, WEB, UNUSED = 7000, 8000, 9000
SERVERS = f"""
import functools, http.server, signal, socketserver, sys, threading

class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
echo = socketserver.ThreadingTCPServer(("127.0.0.1", {ECHO}), Echo)
echo.daemon_threads = True
files = functools.partial(http.server.SimpleHTTPRequestHandler, directory="/tmp")
web = http.server.ThreadingHTTPServer(("127.0.0.1", {WEB}), files)
threading.Thread(target=echo.serve_forever, daemon=True).start()
print("listening", flush=True)
web.serve_forever()
"""


async def start(h, *others):
    main = h.container("", command=["python3", "-c", SERVERS])
    metadata = {"name": "target", "namespace": h.namespace}
    spec = {"containers": [main, *others], "terminationGracePeriodSeconds": 1}
    pod = await h.admin.create(Pod.model_validate({"metadata": metadata, "spec": spec}))
    await h.pods(1, "Running")
    log = ("logs", "target", "--container=main")
    await eventually(lambda: "listening" in h.kubectl(*log).stdout, timeout=PATIENCE_S)
    return pod


@pytest.fixture
async def pod(h):
    return await start(h)


async def test_a_command_gives_its_exit_code_and_both_outputs(h, pod):
    command = ["sh", "-c", "echo out; echo err >&2; exit 3"]
    result = await h.admin.exec(pod, command)
    assert (result.exit_code, result.stdout, result.stderr) == (3, b"out\n", b"err\n")
    with pytest.raises(StreamError, match=r"'sh' in Pod .*/target exited with code 3.*'err'"):
        await h.admin.exec(pod, command, check=True)
    with pytest.raises(StreamError, match=r"'absent' in Pod .*/target.*not found.*its image"):
        await h.admin.exec(pod, ["absent"])


async def test_arguments_arrive_as_they_were_given(h, pod):
    arguments = ["a b", "", "$HOME", "*", "; exit 1", "x&y=z+%41#", "é\n'\""]
    result = await h.admin.exec(pod, ["printf", r"%s\0", *arguments], check=True)
    assert result.stdout.decode().split("\0")[:-1] == arguments


async def test_large_binary_input_and_output_arrive_whole(h, pod):
    assert (await h.admin.exec(pod, ["cat"], stdin=LARGE)).stdout == LARGE
    digest = (await h.admin.exec(pod, ["sha256sum"], stdin=LARGE)).stdout.split()[0]
    assert digest.decode() == hashlib.sha256(LARGE).hexdigest()


async def test_a_command_need_not_read_its_input_and_gets_none_by_default(h, pod):
    # With more left unread than a pipe holds, containerd 1.6 may never report the command's end.
    result = await h.admin.exec(pod, ["sh", "-c", "head -c 3; exit 4"], stdin=LARGE[:1000])
    assert (result.exit_code, result.stdout) == (4, LARGE[:3])
    assert (await h.admin.exec(pod, ["cat"], check=True)).stdout == b""


async def test_a_terminal_takes_input_and_a_size(h, pod):
    script = 'until [ "$(stty size)" = "30 100" ]; do sleep 0.05; done; echo ready; read n; exit $n'
    async with h.admin.open_exec(pod, ["sh", "-c", script], stdin=True, tty=True) as process:
        await process.resize(100, 30)
        screen = b""
        while b"ready\r\n" not in screen:
            screen += (await anext(process)).data
        await process.write(b"7\n")
        assert await process.wait() == 7


async def test_a_command_runs_in_the_container_that_is_named(h):
    side = h.container("sleep inf", name="side", env=[{"name": "WHO", "value": "side"}])
    pod = await start(h, side)
    assert (await h.admin.exec(pod, ["printenv", "WHO"], container="side")).stdout == b"side\n"


async def test_a_command_whose_pod_is_deleted_does_not_pass_for_a_success(h, pod):
    async with h.admin.open_exec(pod, ["sh", "-c", "echo begun; sleep inf"]) as process:
        await anext(process)
        await h.admin.delete(pod)
        assert await process.wait() == 137


async def test_connections_to_a_port_are_apart_and_carry_large_data_both_ways(h, pod):
    async def echo(data):
        reader, writer = await asyncio.open_connection(forward.host, forward.port)
        writer.write(data)
        answer = await reader.readexactly(len(data))
        writer.close()
        return answer

    async with h.admin.port_forward(pod, ECHO) as forward:
        messages = [LARGE, *(bytes([number]) * 1000 for number in range(5))]
        assert await asyncio.gather(*map(echo, messages)) == messages
        assert forward.problem is None


async def test_the_end_of_either_side_ends_a_connection_after_its_answer(h, pod):
    for port, sent, expected in (ECHO, b"last", b"last"), (WEB, b"GET / HTTP/1.0\r\n\r\n", b"200"):
        async with h.admin.port_forward(pod, port) as forward:
            reader, writer = await asyncio.open_connection(forward.host, forward.port)
            writer.write(sent)
            if port == ECHO:
                writer.write_eof()
            assert expected in await reader.read()
            writer.close()
            assert forward.problem is None


async def test_a_port_on_which_nothing_listens_is_named(h, pod):
    async with h.admin.port_forward(pod, UNUSED) as forward:
        reader, writer = await asyncio.open_connection(forward.host, forward.port)
        assert await reader.read() == b""
        writer.close()
    assert isinstance(forward.problem, StreamError)
    assert f"port {UNUSED} of Pod {h.namespace}/target" in str(forward.problem)
    assert "connection refused" in str(forward.problem)


async def test_a_forward_never_reaches_a_later_pod_of_the_same_name(h, pod):
    async with h.admin.port_forward(pod, ECHO) as forward:
        h.kubectl("delete", "pod", "target")
        await start(h)
        reader, writer = await asyncio.open_connection(forward.host, forward.port)
        assert await reader.read() == b""
        writer.close()
    assert isinstance(forward.problem, NotFound)


async def test_the_examples_of_the_manual_run(h, pod):
    exec("\n".join(text for _, text, _ in manual.blocks("connections.md")), examples := {})
    assert await examples["count_words"](h.admin, pod, "one two three") == 3

    await h.admin.exec(pod, ["sh", "-c", "cat > /tmp/large"], stdin=LARGE, check=True)
    archive = io.BytesIO()
    assert await examples["download"](h.admin, pod, "/tmp", archive) == 0
    with tarfile.open(fileobj=io.BytesIO(archive.getvalue())) as files:
        assert files.extractfile("./large").read() == LARGE
    assert await examples["fetch"](h.admin, pod, "/large") == LARGE
