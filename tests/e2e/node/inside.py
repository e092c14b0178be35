"""The programs of a cluster with one real node. `keeper` runs this in their namespaces."""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import trustme

from controller.testing._control_plane import ADMIN, ControlPlane
from controller.testing._credentials import LOOPBACK
from controller.testing._processes import Supervisor
from tests.e2e.node import isolation
from tests.e2e.node.images import PAUSE
from tests.e2e.node.isolation import ADDRESS, BRIDGE, NAME, SUBNET

_API_SERVICE = "10.96.0.1"
_CONTAINERD_SOCKET = Path("/run/containerd/containerd.sock")
_CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]  # it writes to /opt
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "/run/cni-config" }}
"""
_CNI = {
    "cniVersion": "1.0.0",
    "name": BRIDGE,
    "plugins": [
        {
            "type": "bridge",
            "bridge": BRIDGE,
            "isGateway": True,
            "hairpinMode": True,
            "ipam": {"type": "host-local", "subnet": SUBNET, "routes": [{"dst": "0.0.0.0/0"}]},
        }
    ],
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{_CONTAINERD_SOCKET}",
    "authentication": {"x509": {"clientCAFile": "kubelet-ca.crt"}},
    "authorization": {"mode": "AlwaysAllow"},  # that authority vouches only for the API server
    "tlsCertFile": "kubelet.pem",
    "tlsPrivateKeyFile": "kubelet.pem",
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "evictionHard": {"memory.available": "100Mi"},  # and so none for the disk
    "imageGCHighThresholdPercent": 100,  # an image could not be pulled again
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    # Tests kill the manager again and again, and would wait minutes for it to come back.
    "featureGates": {"KubeletCrashLoopBackOffMax": True},
    "crashLoopBackOff": {"maxContainerRestartPeriod": "2s"},
}
_COREFILE = """
cluster.local {{
    bind {address}
    kubernetes {{
        kubeconfig {kubeconfig}
    }}
}}
"""


class _ControlPlane(ControlPlane):
    """The sandbox's, but pods can reach it, and it can reach a kubelet at the node's address."""

    def _start_api_server(self, flags):
        save, kubelet_ca = self.credentials._save, trustme.CA()
        save("apiserver.pem", self.credentials._ca.issue_cert(LOOPBACK, ADDRESS, _API_SERVICE))
        kubelet_ca.cert_pem.write_to_path("kubelet-ca.crt")
        save("kubelet.pem", kubelet_ca.issue_cert(ADDRESS))
        save("kubelet-client.pem", kubelet_ca.issue_cert(NAME, common_name="kube-apiserver"))
        reachable = [
            "--bind-address=0.0.0.0",
            f"--advertise-address={ADDRESS}",
            "--endpoint-reconciler-type=lease",
        ]
        return super()._start_api_server([*flags, *reachable])  # of two flags, the last counts


def _start_containerd(supervisor, archives):
    Path("/run/cni-config").mkdir()
    Path("/run/cni-config/pods.conflist").write_text(json.dumps(_CNI))
    Path("containerd.toml").write_text(_CONTAINERD)
    command = ["containerd", "--config=containerd.toml"]
    containerd = supervisor.start("containerd", command, env={"PATH": os.environ["PATH"]})
    supervisor.wait_until(containerd, _CONTAINERD_SOCKET.exists)
    for archive in archives:
        command = ["ctr", "--namespace=k8s.io", "images", "import", archive]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def _start_node(supervisor, plane, programs):
    def start(name, *flags):
        return supervisor.start(name, [programs[name], *flags], env={"PATH": os.environ["PATH"]})

    def is_ready():
        nodes = plane.api.request("GET", "/api/v1/nodes")["items"]
        conditions = [each for node in nodes for each in node["status"]["conditions"]]
        return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)

    kubeconfig = plane.superuser_kubeconfig(NAME, f"system:node:{NAME}")
    Path("kubelet.json").write_text(json.dumps(_KUBELET))
    Path("Corefile").write_text(_COREFILE.format(address=ADDRESS, kubeconfig=kubeconfig))
    client = f"--kubeconfig={kubeconfig}"
    kubelet = start("kubelet", client, "--config=kubelet.json", f"--node-ip={ADDRESS}")
    # The size of the connection table is machine-wide.
    start("kube-proxy", client, "--proxy-mode=iptables", "--conntrack-max-per-core=0")
    start("coredns", "-conf", "Corefile")
    supervisor.wait_until(kubelet, is_ready)


def _relay(listener, port):
    """The one way in: the listener was made outside, on the machine's loopback."""

    def copy(source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    while True:
        ends = listener.accept()[0], socket.create_connection((LOOPBACK, port))
        for direction in (ends, ends[::-1]):
            threading.Thread(target=copy, args=direction, daemon=True).start()


def _main(directory, listener, folder, *archives):
    assert os.getppid() == 1, "this changes mounts and the network, so only keeper may run it"
    tempfile.tempdir = directory
    supervisor = Supervisor()
    os.chdir(supervisor.directory)
    isolation.set_up()
    programs = {path.name: path for path in Path(folder).iterdir()}
    plane = _ControlPlane(supervisor, programs, audit=True)
    _start_containerd(supervisor, archives)
    _start_node(supervisor, plane, programs)
    plane.wait_for_controllers()
    api_socket = socket.socket(fileno=int(listener))
    threading.Thread(target=_relay, args=(api_socket, plane.api.port), daemon=True).start()
    admin = plane.credentials.superuser(ADMIN)
    print(
        plane.credentials.write_kubeconfig("admin", api_socket.getsockname()[1], admin), flush=True
    )
    while not select.select([sys.stdin], [], [], 1)[0]:
        supervisor.check()


if __name__ == "__main__":
    _main(*sys.argv[1:])
