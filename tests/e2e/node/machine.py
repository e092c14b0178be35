"""A cluster with a real kubelet on this machine, and what only its owner can do to it."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from controller.testing._control_plane import AUDIT_LOG
from controller.testing._programs import KUBERNETES
from tests.batch.harness import ROOT
from tests.e2e.environments import conda_environment
from tests.e2e.node import images

_FROM_DEBIAN = {  # a package, and a program that it brings
    "buildah": "buildah",
    "containerd": "containerd",
    "containernetworking-plugins": "/usr/lib/cni/bridge",
    "iproute2": "ip",
    "iptables": "iptables",
    "mmdebstrap": "mmdebstrap",
    "runc": "runc",
}
OPERATORS = os.environ.get("MOORAGE_E2E_OPERATORS")
"""A folder with the programs and CRDs of operators. See docs/testing.md."""
_INSTEAD = "To use another cluster, set MOORAGE_E2E_KUBECONFIG and MOORAGE_E2E_IMAGE"


@dataclass(frozen=True)
class Machine:
    kubeconfig: Path

    def audit(self):
        """The API server's events so far."""
        lines = (self.kubeconfig.parent / AUDIT_LOG).read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def signal(self, pod, signum):
        """From outside, because within its namespace a first process ignores KILL and STOP."""
        (status,) = pod["status"]["containerStatuses"]
        container = status["containerID"].removeprefix("containerd://")
        members = []
        for path in Path("/proc").glob("[0-9]*/cgroup"):
            with suppress(OSError):
                if container in path.read_text():
                    members.append(int(path.parent.name))
        assert members, f"no process is in the container {container}"
        for pid in members:
            with suppress(ProcessLookupError):  # the death of the first process ends the others
                os.kill(pid, signum)


@contextmanager
def running(scratch):
    _prepare()
    programs = conda_environment("node", f"kubernetes-server={KUBERNETES}", "etcd", "coredns")
    arguments = [programs, *images.build(scratch), *(images.for_operators() if OPERATORS else ())]
    with socket.create_server(("127.0.0.1", 0)) as api_socket:
        directory = tempfile.mkdtemp(prefix="moorage-node-")
        command = [
            sys.executable,
            "-m",
            "tests.e2e.node.keeper",
            directory,
            str(api_socket.fileno()),
        ]
        keeper = subprocess.Popen(
            [*command, *arguments],
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            pass_fds=[api_socket.fileno()],
            start_new_session=True,  # out of the reach of Ctrl-C
        )
    with keeper:  # leaving closes its input, and waits
        kubeconfig = keeper.stdout.readline().strip()
        assert kubeconfig, "the node did not start: see the captured stderr"
        yield Machine(Path(kubeconfig))


def _prepare():
    if sys.platform != "linux" or os.geteuid() != 0:
        pytest.skip(f"a real node needs root on Linux. {_INSTEAD}")
    probe = ["unshare", "--net", "--mount", "--cgroup", "true"]
    if subprocess.run(probe).returncode or not os.access("/sys/fs/cgroup", os.W_OK):
        pytest.skip(f"a real node needs to make namespaces and cgroups. {_INSTEAD}")
    if missing := [name for name, program in _FROM_DEBIAN.items() if not shutil.which(program)]:
        if not shutil.which("apt-get"):
            pytest.skip(f"a real node needs Debian's {', '.join(missing)}. {_INSTEAD}")
        env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(["apt-get", "update"], check=True)
        install = ["apt-get", "install", "--yes", "--no-remove", "--no-install-recommends"]
        subprocess.run([*install, *missing], env=env, check=True)
