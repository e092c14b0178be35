"""A real Ray head runs our entrypoints, submitted as KubeRay's submitter does."""

import json
import os
import secrets
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import aiohttp
import anyio
import pytest

from controller.testing import eventually
from tests.e2e.environments import environment
from tests.tasks.kuberay import AWKWARD, entrypoint, through_kubelet

REPORT = "import json, pathlib, sys; pathlib.Path(sys.argv[1]).write_text(json.dumps(sys.argv[2:]))"
PORT_OPTIONS = ("port", "dashboard-port", "dashboard-agent-listen-port", "ray-client-server-port")


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


class Head:
    def __init__(self, home):
        self.home = home
        self.ports = dict(zip(PORT_OPTIONS, free_ports(len(PORT_OPTIONS)), strict=True))
        self.address = f"http://127.0.0.1:{self.ports['dashboard-port']}"
        # Pinned, because what keeps it off the network is particular to Ray's internals.
        programs = environment("ray", "ray[default]==2.61.0")
        self.env = {
            "PATH": os.pathsep.join([str(programs), os.defpath]),
            "HOME": str(home),
            "RAY_TMPDIR": str(home),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback only
        }
        # Without this file Ray asks the clouds' metadata services where it is, even with stats off.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")

    def start(self):
        options = {
            **self.ports,
            "node-ip-address": "127.0.0.1",
            "dashboard-host": "127.0.0.1",
            "temp-dir": self.home / "ray",
            "min-worker-port": 0,  # with a range, it tries each port on every address
            "max-worker-port": 0,
            "num-cpus": 1,
            "resources": '{"TPU": 0}',  # on finding one, it too would ask a metadata service
            "object-store-memory": 80 * 2**20,  # just above the least that it takes
        }
        command = ["ray", "start", "--head", "--block", "--disable-usage-stats"]
        command += [f"--{name}={value}" for name, value in options.items()]
        self.process = subprocess.Popen(
            command, env=self.env, cwd=self.home, start_new_session=True
        )

    async def submit(self, argv):
        async def ready():
            if self.process.poll() is not None:
                pytest.fail("the Ray head has exited")
            with suppress(aiohttp.ClientError):
                agent = f"http://127.0.0.1:{self.ports['dashboard-agent-listen-port']}"
                for url in (f"{self.address}/api/gcs_healthz", f"{agent}/api/local_raylet_healthz"):
                    async with aiohttp.request("GET", url, raise_for_status=True):
                        pass
                return True

        await eventually(ready, timeout=120)
        script = f"ray job submit --address {self.address} -- {entrypoint(argv)}"
        command = ["bash", "-ce", "--", through_kubelet(script, self.env)]
        return await anyio.run_process(command, env=self.env, cwd=self.home, check=False)


@pytest.fixture(scope="module")
def head():
    # Not tmp_path, under which the paths of Ray's sockets would be too long.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        head = Head(Path(home))
        head.start()
        try:
            yield head
        finally:  # `ray stop` would end every Ray on the machine
            with suppress(ProcessLookupError):
                os.killpg(head.process.pid, signal.SIGKILL)
            head.process.wait()


@pytest.mark.parametrize("words", [["--lr=0.1", "a/b,c"], AWKWARD], ids=["plain", "awkward"])
async def test_words_reach_the_program_intact(head, words):
    (head.home / "report.py").write_text(REPORT)
    done = await head.submit(["python", f"{head.home}/report.py", f"{head.home}/out", *words])
    assert done.returncode == 0, (done.stdout, done.stderr)
    assert json.loads((head.home / "out").read_text()) == words


async def test_the_programs_exit_code_is_the_jobs(head):
    done = await head.submit(["python", "-c", "raise SystemExit(7)"])
    assert done.returncode != 0
    assert b"exit code 7" in done.stdout + done.stderr
