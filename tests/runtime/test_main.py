"""A manager as a process: signals, exit status, and what it says when it cannot start."""

import signal
import socket

import pytest
import yaml

from controller import Controller, Kind, manifests
from controller.testing import eventually
from tests.runtime.programs import GREETER, NO_PORTS, PATIENCE_S, free_port, program
from tests.runtime.stage import PART, WIDGET, Calls, managing

BUSY = """
import pathlib, sys, time
import anyio
from controller import Controller, Key, Manager

release, blocking = pathlib.Path(sys.argv[1]), sys.argv[2] == "blocking"

async def reconcile(key, ctx):
    ctx.log.info("working")
    while not release.exists():
        time.sleep(0.01) if blocking else await anyio.sleep(0.01)
    ctx.log.info("finished")

manager = Manager("busy")
manager.add(controller := Controller.for_keys("busy", reconcile))

async def kick():
    controller.enqueue(Key("", "one"))

manager.add(kick)
manager.main(sys.argv[3:])
"""


def busy(sandbox, directory, manner):
    flags = (f"--kubeconfig={sandbox.kubeconfig}", *NO_PORTS)
    return program(directory, "-c", BUSY, directory / "release", manner, *flags)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_lets_running_work_finish_and_exits_with_0(sandbox, tmp_path, number):
    with busy(sandbox, tmp_path, "awaiting") as (process, log):
        await eventually(lambda: "working" in log.read_text())
        process.send_signal(number)
        await eventually(lambda: "stopping" in log.read_text())
        (tmp_path / "release").touch()
        assert process.wait(PATIENCE_S) == 0
    assert "finished" in log.read_text()


@pytest.mark.parametrize("manner", ["awaiting", "blocking"])
async def test_a_second_signal_exits_with_1_even_if_the_loop_is_blocked(sandbox, tmp_path, manner):
    with busy(sandbox, tmp_path, manner) as (process, log):
        await eventually(lambda: "working" in log.read_text())
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGINT)  # two of one kind could merge
        assert process.wait(PATIENCE_S) == 1
    assert "cut off" not in log.read_text()


def complaint(directory, *flags):
    with program(directory, GREETER, *NO_PORTS, *flags) as (process, log):
        assert process.wait(PATIENCE_S) == 1
    [line] = log.read_text().splitlines()
    return line


def test_a_port_in_use_is_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        line = complaint(tmp_path, "--metrics-bind-address", address)
    assert line.startswith(f"greeter: cannot listen on {address} (Address already in use)")
    assert "--metrics-bind-address" in line


def test_no_kubeconfig_is_one_line(tmp_path):
    assert complaint(tmp_path).startswith("greeter: no kubeconfig found")


def test_an_unreachable_server_is_one_line(tmp_path):
    server = f"https://127.0.0.1:{free_port()}"
    config = {
        "clusters": [{"name": "down", "cluster": {"server": server}}],
        "contexts": [{"name": "down", "context": {"cluster": "down"}}],
    }
    (path := tmp_path / "config").write_text(yaml.safe_dump(config))
    line = complaint(tmp_path, "--kubeconfig", path, "--context=down", "--zap-devel=false")
    assert f"{server}: cannot connect (Connection refused)" in line


@pytest.mark.parametrize("name", ["", "a,b", "a/b"])
def test_a_namespace_flag_must_name_one_namespace(capsys, name):
    with pytest.raises(SystemExit, match="2"):
        managing().main(["manifests", f"--namespace={name}"])
    assert "is not the name of one namespace" in capsys.readouterr().err


def test_the_role_follows_the_wiring(capsys):
    manager = managing(Controller(WIDGET, Calls(), owns=[PART]))
    manager.watch(Kind("v1", "Node", "nodes"))
    manager.main(["manifests"])
    [role] = yaml.safe_load_all(capsys.readouterr().out)
    assert {name: " ".join(r["verbs"]) for r in role["rules"] for name in r["resources"]} == {
        "nodes": "get list watch",
        "events": "create patch",
        "parts": "create delete get list patch update watch",
        "widgets": "get list patch update watch",
        "widgets/status": "patch update",
        "widgets/finalizers": "update",
    }


def test_manifests_ask_for_a_missing_plural():
    with pytest.raises(SystemExit, match="test: a role needs the plural of Node"):
        managing(Controller(Kind("v1", "Node"), Calls())).main(["manifests"])


def test_text_that_looks_like_a_boolean_or_a_number_reaches_kubectl_as_text(sandbox):
    data = {text: text for text in ("y", "n", "N", "on", "1e3", "0o17", "089", "1_0", "1.5", "x")}
    obj = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data}
    create = ("create", "--dry-run=server", "--output=json", "--filename=-")
    assert (
        yaml.safe_load(sandbox.kubectl(*create, input=manifests.to_yaml([obj])).stdout)["data"]
        == data
    )
