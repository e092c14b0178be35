"""Where the programs come from, and what the user is told when they cannot run."""

import socket
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from controller.testing import Sandbox, SandboxError, _control_plane
from controller.testing._processes import Supervisor
from controller.testing._programs import ESSENTIAL, KUBERNETES, PROGRAMS, find_programs

RATTLER = """
import os, pathlib, types

InstallerReporter = object
Gateway = dict
VirtualPackage = types.SimpleNamespace(detect=list)
Subdir = types.SimpleNamespace(current=lambda: "linux-riscv64")

async def solve(channels, packages, **options):
    from rattler.exceptions import SolverError
    if os.environ["FAULT"] == "platform":
        raise SolverError("no candidates")
    return [types.SimpleNamespace(size=10**6, name=name) for name in packages]

async def install(records, prefix, **options):
    (prefix / "bin").mkdir(parents=True)
    for name in os.environ["PROGRAMS"].split():
        (prefix / "bin" / name).touch(0o755)
        (prefix / "bin" / name).write_text(records[0].name)
    if os.environ["FAULT"] == "network":
        raise RuntimeError("connection reset")
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, and a rattler that needs no network."""
    (tmp_path / "rattler").mkdir()
    (tmp_path / "rattler" / "__init__.py").write_text(RATTLER)
    (tmp_path / "rattler" / "exceptions.py").write_text("class SolverError(Exception): ...")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.delenv("SANDBOX_KUBERNETES", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PROGRAMS", " ".join(PROGRAMS))
    monkeypatch.setenv("FAULT", "")
    return tmp_path / "moorage"


def find(say):
    with closing(Supervisor()) as supervisor:
        return find_programs(supervisor, say)


def test_sandboxes_that_start_together_download_once_and_never_again(cache, monkeypatch):
    said = []
    with ThreadPoolExecutor() as threads:
        found = list(threads.map(find, [said.append] * 3))
    monkeypatch.setenv("FAULT", "network")
    assert found == [find(said.append)] * 3
    assert set(found[0]) == set(PROGRAMS)
    assert sum(line.startswith("Downloading") for line in said) == 1


def test_another_version_is_downloaded_beside_the_default_one(cache, monkeypatch):
    default = find(print)["kube-apiserver"]
    monkeypatch.setenv("SANDBOX_KUBERNETES", "1.30")
    assert find(print)["kube-apiserver"].read_text() == "kubernetes-server 1.30.*"
    assert default.read_text() == f"kubernetes-server {KUBERNETES}.*"


@pytest.mark.parametrize("version", ["v1.30", "1.30.3", "../1.30"])
def test_a_malformed_version_is_refused(cache, monkeypatch, version):
    monkeypatch.setenv("SANDBOX_KUBERNETES", version)
    with pytest.raises(SandboxError, match=r"SANDBOX_KUBERNETES is .* such as 1\.30"):
        find(print)


def test_an_interrupted_download_is_cleared_away_and_not_trusted(cache):
    (cache / "partial-1" / "prefix").mkdir(parents=True)

    def interrupt(line):
        if line.startswith("Fetching"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        find(interrupt)
    assert [path.name for path in cache.iterdir()] == ["download.lock"]


@pytest.mark.parametrize(
    ("fault", "why"),
    [("network", "connection reset"), ("platform", "no packages for linux-riscv64")],
)
def test_a_failed_download_says_why_and_points_to_kind(cache, monkeypatch, fault, why):
    monkeypatch.setenv("FAULT", fault)
    with pytest.raises(SandboxError, match=rf"(?s){why}.*kind\.sigs"), Sandbox():
        pass
    assert [path.name for path in cache.iterdir()] == ["download.lock"]


@pytest.mark.parametrize("module", ["trustme", "rattler"])
def test_a_missing_extra_is_named(cache, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SandboxError, match=r"(?s)'\.\[sandbox\]'.*kind\.sigs"), Sandbox():
        pass


def test_assets_that_lack_an_essential_program_are_refused(tmp_path, monkeypatch):
    (tmp_path / "etcd").touch(0o755)
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    with pytest.raises(SandboxError, match="lacks kube-apiserver, kubectl"), Sandbox():
        pass


def test_a_program_that_fails_is_reported_with_the_end_of_its_log(tmp_path, monkeypatch):
    for name in PROGRAMS:
        (tmp_path / name).write_text("#!/bin/sh\necho the disk is full >&2; exit 3")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(SandboxError, match=r"(?s)etcd exited with code 3.*disk is full"), Sandbox():
        pass
    assert not list(tmp_path.glob("moorage-sandbox-*"))


def test_envtests_programs_suffice_even_after_a_lost_race_for_the_port(tmp_path, monkeypatch):
    programs, said = find(print), []
    for name in ESSENTIAL:
        (tmp_path / name).symlink_to(programs[name])
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as rival:
        lost, free_port = [rival.getsockname()[1]], _control_plane.free_port
        monkeypatch.setattr(
            _control_plane, "free_port", lambda: lost.pop() if lost else free_port()
        )
        with Sandbox(progress=said.append) as sandbox:
            assert sandbox.kubectl("run", "p", "--image=none").stdout == "pod/p created\n"
    assert not lost
    assert any("no kube-scheduler" in line for line in said)
    assert any("no kube-controller-manager" in line for line in said)


def test_no_directory_is_left_when_not_even_the_reaper_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    with pytest.raises(SandboxError, match="cannot start a Python process"), Sandbox():
        pass
    assert list(tmp_path.iterdir()) == []
