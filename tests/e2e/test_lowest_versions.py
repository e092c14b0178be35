"""The lower bounds in pyproject.toml are true: Moorage works with exactly those versions."""

import re
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from controller.testing import Node, Sandbox
from moorage._samples import sample
from tests.cli import flyte
from tests.cli.conftest import moorage
from tests.runtime.programs import NO_PORTS

__all__ = ["moorage"]

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.timeout(900)  # a first run downloads, and may compile, every dependency


def uv(*args):
    command = [sys.executable, "-m", "uv", *args]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lowest")
    uv("venv", "--python", sys.executable, folder)
    # Only what is named in a file counts as direct, so the project alone would get the newest.
    lowest = "--resolution=lowest-direct", "--all-extras", "-r", ROOT / "pyproject.toml"
    uv("pip", "install", "--compile-bytecode", "--python", folder, *lowest)
    uv("pip", "install", "--no-deps", "--python", folder, ROOT)
    return folder


@pytest.fixture
def lowest(environment, moorage):
    moorage.env.pop("PYTHONPATH", None)
    return replace(moorage, program=environment / "bin" / "moorage")


def test_each_dependency_is_installed_at_its_bound(environment):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    bounds = dict(
        re.match(r"([\w-]+)>=([\d.]+)", each).groups() for each in project["dependencies"]
    )
    frozen = dict(re.findall(r"(?m)^(.+)==(.+)$", uv("pip", "freeze", "--python", environment)))
    assert {
        name: frozen[name]
        for name, bound in bounds.items()
        if not f"{frozen[name]}.".startswith(f"{bound}.")
    } == {}


def test_the_commands_that_need_no_cluster_print_the_same(lowest, moorage, tmp_path):
    assert "--leader-elect" in lowest.succeeds("run", "--help")
    (tmp_path / "settings.yaml").write_text("appWrapper: {workers: 2, podCountInterval: 1s}")
    package = flyte.packed(tmp_path, flyte.task(takes={"x": flyte.INT}))
    for args in (
        ("manifests", "--image=example/moorage:1", "--config=settings.yaml"),
        ("render", sample("task-ray")),
        ("render", package, "--input=x=3"),
    ):
        ours, theirs = (yaml.safe_load_all(each.succeeds(*args)) for each in (moorage, lowest))
        assert list(theirs) == list(ours)
    (tmp_path / "bad.yaml").write_text(sample("task-pod").read_text().replace("retries", "retrys"))
    assert "Did you mean spec.retries?" in lowest.refuses("render", "bad.yaml")
    assert lowest("status", "--output=xml").returncode == 2


def test_jobs_run_to_their_end_between_install_and_uninstall(lowest):
    with Sandbox([Node("node")], execute=True) as sandbox:
        lowest.env["KUBECONFIG"] = str(sandbox.kubeconfig)
        lowest.succeeds("install")
        with lowest.running("run", *NO_PORTS) as (manager, printed):
            for name in "flaky", "sweep", "gang":
                lowest.succeeds("submit", sample(name), "--wait")
            assert "Succeeded" in lowest.succeeds("status")
            assert "index 7 is done" in lowest.succeeds("logs", "sweep", "--index=7")
            lowest.succeeds("uninstall")
            manager.terminate()
            assert manager.wait() == 0
            assert "Traceback" not in printed()


def test_the_demo_passes(lowest):
    assert "Each ended as it should" in lowest.succeeds("demo")
