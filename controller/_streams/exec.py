"""A command in a container, over the channels of Kubernetes' remote command protocol."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import aiohttp
import orjson

from controller._api.server import Api
from controller._objects.identity import ObjectIdentity
from controller._objects.kinds import Json
from controller._streams.api_client import open_api_client
from controller._streams.pod_socket import PodAccess, receive
from controller.errors import StreamError, TransportError

_V5, _V4 = "v5.channel.k8s.io", "v4.channel.k8s.io"  # Version 5 can also close a channel.
_STDIN, _STDOUT, _STDERR, _STATUS, _RESIZE, _CLOSE = 0, 1, 2, 3, 4, 255
_MESSAGE_BYTES = 2**15  # This is client-go's limit for the input in one message.
# An error quotes this much from the end of stderr, where the cause usually is.
_QUOTED_BYTES = 1000
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


@dataclass(frozen=True)
class ExecResult:
    """What `Client.exec` returns."""

    exit_code: int
    stdout: bytes
    stderr: bytes


class ExecOutput(NamedTuple):
    """A chunk of a command's output, which need not end where a line does."""

    stream: Literal["stdout", "stderr"]
    data: bytes


class ExecProcess:
    """A running command, from `Client.open_exec`. `async for` gives each `ExecOutput` in order.

    One task may read while another writes. A command whose output nobody reads comes to a halt.
    """

    def __init__(self, socket: aiohttp.ClientWebSocketResponse, title: str, stdin: bool) -> None:
        self._socket, self._title, self._takes_input = socket, title, stdin
        self._exit_code: int | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ExecOutput:
        status = b""
        while self._exit_code is None:
            try:
                message = await receive(self._socket)
            except aiohttp.ServerDisconnectedError:
                message = None
            if message is None:
                raise TransportError(
                    f"the connection to {self._title} ended before its exit code arrived. "
                    "Its output may be incomplete, and it may still be running"
                )
            channel, data = message
            if data and channel in (_STDOUT, _STDERR):
                return ExecOutput("stdout" if channel == _STDOUT else "stderr", data)
            if channel == _STATUS:
                status += data
                # The rest of the status is in the next message.
                with suppress(orjson.JSONDecodeError):
                    self._exit_code = self._exit_code_of(orjson.loads(status))
        raise StopAsyncIteration

    async def wait(self) -> int:
        """Returns the exit code. Output that has not been read by then is dropped."""
        async for _ in self:
            pass
        assert self._exit_code is not None
        return self._exit_code

    async def write(self, data: bytes) -> None:
        """Sends to its standard input. Raises `BrokenPipeError` if the connection has ended."""
        if not self._takes_input:
            raise ValueError(f"the input of {self._title} is not open: pass stdin=True")
        for start in range(0, len(data), _MESSAGE_BYTES):
            await self._send(_STDIN, data[start : start + _MESSAGE_BYTES])
            # Without this yield, a large input on a fast network would starve the reader.
            await asyncio.sleep(0)

    async def close_stdin(self) -> None:
        """Lets the command see the end of its input. This needs Kubernetes 1.30 or later."""
        if self._takes_input:
            self._require_closable_input()
            self._takes_input = False
            with suppress(BrokenPipeError):
                await self._send(_CLOSE, bytes([_STDIN]))

    async def resize(self, columns: int, rows: int) -> None:
        """Sets the size of its terminal."""
        with suppress(BrokenPipeError):
            await self._send(_RESIZE, orjson.dumps({"Width": columns, "Height": rows}))

    async def _send(self, channel: int, data: bytes) -> None:
        try:
            await self._socket.send_bytes(bytes([channel]) + data)
        except (aiohttp.ClientError, OSError) as error:
            raise BrokenPipeError(f"{self._title} takes no more input") from error

    def _require_closable_input(self) -> None:
        if self._socket.protocol != _V5:
            raise StreamError(
                f"cannot end the input of {self._title}: that needs Kubernetes 1.30 or later. "
                "Have the command read a known length, as `head -c` does, through open_exec"
            )

    def _exit_code_of(self, status: Json) -> int:
        if status.get("status") == "Success":
            return 0
        for cause in (status.get("details") or {}).get("causes") or ():
            if cause.get("reason") == "ExitCode":
                return int(cause["message"])
        raise StreamError(
            f"{self._title} failed with no exit code: {status.get('message')}. "
            "Check that the container still runs, and that its image has this program"
        )


class CapturingProcess(ExecProcess):
    """Adds the method that `Client.exec` needs."""

    async def communicate(self, stdin: bytes, *, check: bool) -> ExecResult:
        """Send the input while collecting the output, so that a full pipe cannot block."""

        async def feed() -> None:
            with suppress(BrokenPipeError):  # A command need not read all of its input.
                await self.write(stdin)
            await self.close_stdin()

        if stdin:
            self._require_closable_input()
        feeding = asyncio.create_task(feed()) if stdin else None
        chunks: dict[str, list[bytes]] = {"stdout": [], "stderr": []}
        try:
            async for stream, data in self:
                chunks[stream].append(data)
        finally:
            if feeding:
                feeding.cancel()
        stdout, stderr = b"".join(chunks["stdout"]), b"".join(chunks["stderr"])
        exit_code = await self.wait()
        if check and exit_code:
            said = " ".join(stderr[-_QUOTED_BYTES:].decode(errors="replace").split())
            quote = f" and said {said!r}" if said else ""
            raise StreamError(f"{self._title} exited with code {exit_code}{quote}")
        return ExecResult(exit_code, stdout, stderr)


@asynccontextmanager
async def open_exec(
    api: Api,
    who: ObjectIdentity,
    command: Sequence[str],
    container: str | None,
    stdin: bool,
    tty: bool,
) -> AsyncIterator[CapturingProcess]:
    if isinstance(command, str) or not all(isinstance(each, str) for each in command):
        raise TypeError(
            'a command is a list of strings, such as ["ls", "-l"]. No shell splits it: '
            'for one, use ["sh", "-c", script]'
        )
    if not command:
        raise ValueError("the command is empty: give a program and its arguments")
    # Messages leave out the arguments, which may hold a password.
    title = f"{command[0]!r} in Pod {who.key}"
    streams = {"stdin": stdin, "stdout": True, "stderr": not tty, "tty": tty}
    async with open_api_client(api, websocket=True) as websockets:
        pod = PodAccess(api, websockets, who, f"run {title}")
        query = [
            *(("command", each) for each in command),
            ("container", _running_container(await pod.read(), container, pod.action)),
            *((name, "true") for name, is_wanted in streams.items() if is_wanted),
        ]
        async with pod.open_socket("exec", (_V5, _V4), query) as socket:
            yield CapturingProcess(socket, title, stdin)


def _running_container(pod: Json, name: str | None, action: str) -> str:
    spec, status = pod["spec"], pod.get("status") or {}
    regular = [each["name"] for each in spec["containers"]]
    others = (*spec.get("initContainers", ()), *spec.get("ephemeralContainers", ()))
    known = [*regular, *(each["name"] for each in others)]
    name = name or (pod["metadata"].get("annotations") or {}).get(_DEFAULT_CONTAINER)
    if not name and len(regular) == 1:
        name = regular[0]
    if name is None or name not in known:
        cause = f"it has no container {name!r}" if name else "it has several containers"
        raise StreamError(f"cannot {action}: {cause}. Pass container= one of {', '.join(known)}")

    lists = "containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"
    states = {each["name"]: each["state"] for key in lists for each in status.get(key, ())}
    state = states.get(name, {})
    if "running" in state:
        return name
    if "terminated" in state:
        cause = f"has ended ({state['terminated'].get('reason')}). Use a container that runs"
    else:
        reason = state.get("waiting", {}).get("reason") or f"the pod is {status.get('phase')}"
        cause = f"is not running ({reason}). Wait until it is"
    raise StreamError(f"cannot {action}: its container {name!r} {cause}")
