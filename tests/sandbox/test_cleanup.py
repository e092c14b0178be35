"""However its owner ends, a sandbox leaves nothing behind."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from controller.testing import eventually
from tests.sandbox.processes import is_alive

pytestmark = pytest.mark.slow

WHOLE_SANDBOX = """
import sys, time
from controller.testing import Node, Sandbox
from controller.testing._reaper import _processes

code = '''import subprocess
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
print("up")
child.wait()'''
with Sandbox([Node("node")], execute=True) as sandbox:
    sandbox.kubectl("run", "p", "--image=none", "--command", "--", "python", "-c", code)
    while not sandbox.kubectl("logs", "p", check=False).stdout:
        time.sleep(0.05)
    parents, family = dict(_processes()), {os.getpid()}
    while more := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= more
    print(*family, flush=True)
    sys.stdin.read()
"""
HALF_STARTED = """
import sys
from controller.testing import Sandbox
from controller.testing._processes import Supervisor

def pause(supervisor, process, ready):
    print(process.popen.pid, flush=True)
    sys.stdin.read()

Supervisor.wait_until = pause
Sandbox().__enter__()
"""


@contextmanager
def owner(script, temporary):
    prelude = "import os, signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen(
        [sys.executable, "-c", prelude + script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "TMPDIR": str(temporary)},
        start_new_session=True,
    ) as process:
        yield process, [int(pid) for pid in process.stdout.readline().split()]


@pytest.mark.parametrize(
    ("script", "signum", "processes"),
    [
        # The owner, the reaper, four programs, the nodes, the pod and its child.
        pytest.param(WHOLE_SANDBOX, signal.SIGKILL, 9, id="SIGKILL with a pod running"),
        pytest.param(HALF_STARTED, signal.SIGINT, 1, id="Ctrl-C during the start"),
    ],
)
async def test_no_process_and_no_file_outlives_the_owner(script, signum, processes, tmp_path):
    with owner(script, tmp_path) as (process, pids):
        assert len(list(filter(is_alive, pids))) == processes
        assert list(tmp_path.iterdir())

        os.killpg(process.pid, signum)

        await eventually(lambda: not any(map(is_alive, pids)) and not list(tmp_path.iterdir()))
