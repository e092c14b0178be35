"""`moorage exec`, through a real kubelet and container runtime."""

import fcntl
import os
import pty
import random
import select
import subprocess
import termios

import pytest

from tests.batch.harness import POD
from tests.cli.command import PATIENCE_S, PROGRAM
from tests.e2e.node.harness import UNTIL_RELEASED


@pytest.fixture
async def exec_(h):
    await h.create(h.task("a", UNTIL_RELEASED, array={"size": 2}))
    await h.pods(2, "Running")
    return [PROGRAM, "exec", f"--kubeconfig={h.cluster.kubeconfig}", "-n", h.namespace, "a"]


async def test_a_command_gets_its_pod_and_its_input_and_gives_its_output_and_code(
    h, exec_, tmp_path
):
    def run(*args, **options):
        return subprocess.run([*exec_, *args], capture_output=True, timeout=PATIENCE_S, **options)

    first, second = await h.names(POD)
    result = run("--index", "1", "--", "sh", "-c", "cat /etc/hostname; echo err >&2; exit 3")
    assert (result.returncode, result.stdout, result.stderr) == (
        3,
        f"{second}\n".encode(),
        b"err\n",
    )
    assert f"this is {first}, the first of 2 pods" in run("--", "true").stderr.decode()
    absent = run("--index", "0", "--", "absent")
    assert (absent.returncode, absent.stderr.startswith(b"moorage: 'absent' in Pod")) == (1, True)

    data = random.Random(0).randbytes(2**20)
    assert run("-i", "--", "cat", input=data).stdout == data
    (tmp_path / "data").write_bytes(data)
    with (tmp_path / "data").open("rb") as file:
        assert run("-i", "--", "cat", stdin=file).stdout == data
    assert run("--", "cat", input=data).stdout == b""


async def test_a_terminal_gets_a_shell_with_its_size_and_ctrl_c_and_is_restored(exec_):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (31, 97))
    settings = termios.tcgetattr(theirs)

    def type_until(keys, wanted):
        os.write(ours, keys)
        printed = b""
        while wanted not in printed:
            assert select.select([ours], [], [], PATIENCE_S)[0], printed
            printed += os.read(ours, 4096)

    with subprocess.Popen(  # noqa: ASYNC220 (nothing else runs on this loop)
        exec_,
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    ) as process:
        try:
            type_until(b"sh -c 'while :; do stty size; sleep 0.2; done'\n", b"31 97")
            termios.tcsetwinsize(ours, (40, 120))
            type_until(b"", b"40 120")
            type_until(b"\x03", b"$ ")
            type_until(b"exit 7\n", b"exit 7")
            assert process.wait(PATIENCE_S) == 7
            assert termios.tcgetattr(theirs) == settings
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
