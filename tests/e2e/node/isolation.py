"""Furnishes fresh namespaces as a node expects, so that it has no cause to touch the machine."""

import socket
import subprocess
from pathlib import Path

from tests.e2e.node.keeper import CGROUPS, hierarchies, is_unified

NAME = "node"
BRIDGE = "pods"
ADDRESS = "10.244.0.1"
SUBNET = "10.244.0.0/24"

# These have no namespace, and the kubelet sets them unless it reads these values.
_MACHINE_WIDE = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def set_up():
    socket.sethostname(NAME)
    _run("mount", "--make-rshared", "/")  # unshare has already cut it off from the machine's
    _mount_file_over(
        "/etc/resolv.conf", "nameserver 127.0.0.1"
    )  # first, as it may be a link into /run
    for folder in ("/run", "/var/lib", "/var/log"):
        _run("mount", "-t", "tmpfs", "tmpfs", folder)
    for setting, value in _MACHINE_WIDE.items():
        _mount_file_over(f"/proc/sys/{setting}", value)
    _mount_cgroups()
    _make_network()


def _mount_file_over(path, text):
    if Path(path).exists():
        (cover := Path(f"cover-{Path(path).name}")).write_text(f"{text}\n")
        _run("mount", "--bind", cover, path)


def _mount_cgroups():
    """Anew, which makes our own cgroups the roots."""
    unified, mounts = is_unified(), list(hierarchies())
    _run("umount", "--recursive", CGROUPS)
    if unified:
        _run("mount", "-t", "cgroup2", "cgroup2", CGROUPS)
        (CGROUPS / "init").mkdir()
        for pid in set((CGROUPS / "cgroup.procs").read_text().split()) - {"0"}:
            (CGROUPS / "init/cgroup.procs").write_text(pid)
        for controller in (CGROUPS / "cgroup.controllers").read_text().split():
            (CGROUPS / "cgroup.subtree_control").write_text(f"+{controller}")
        return
    _run("mount", "-t", "tmpfs", "tmpfs", CGROUPS)
    for controllers, mount, _ in mounts:
        if controllers:
            mount.mkdir()
            options = f"none,{controllers}" if controllers.startswith("name=") else controllers
            _run("mount", "-t", "cgroup", "-o", options, "cgroup", mount)


def _make_network():
    """One bridge, with no link to the machine."""
    _run("ip", "link", "set", "lo", "up")
    # With no address of its own, it would take a pod's, and change it as pods come and go.
    _run("ip", "link", "add", BRIDGE, "address", "02:00:00:00:00:01", "type", "bridge")
    _run("ip", "address", "add", f"{ADDRESS}/24", "dev", BRIDGE)
    _run("ip", "link", "set", BRIDGE, "up")
    _run("ip", "route", "add", "default", "dev", BRIDGE)  # service addresses need some route
    for setting in ("ipv4/ip_forward", "bridge/bridge-nf-call-iptables"):
        Path("/proc/sys/net", setting).write_text("1")


def _run(*command):
    subprocess.run(command, check=True)
