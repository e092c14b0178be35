"""The package as a user gets it: installed with the newest dependencies, far from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from playwright.sync_api import expect

from tests.e2e.test_dashboard import chromium, dashboard, sandbox

ROOT = Path(__file__).parents[2]
PACKAGES = {"controller", "mappers", "moorage", "reconcilers"}

pytestmark = pytest.mark.timeout(900)  # a first run downloads every dependency


def run(*command, cwd):
    ours = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV", "GIT_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*args, cwd):
    run(sys.executable, "-m", "uv", "--quiet", *args, cwd=cwd)


def install(requirement, folder):
    uv("venv", "--python", sys.executable, "venv", cwd=folder)
    uv("pip", "install", "--python", "venv", requirement, cwd=folder)
    return folder / "venv" / "bin" / "moorage"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit, so that a change is tested before it is committed."""
    copy = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = "git", "-c", "user.name=Test", "-c", "user.email=test@example.com"
    for args in ("init",), ("add", "."), ("commit", "--no-gpg-sign", "--no-verify", "-m", "All"):
        run(*git, *args, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the source archive, which so is known to be complete."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", sys.executable, "--out-dir", folder, cwd=repository)
    (built,) = folder.glob("*.whl")
    return built


def test_the_wheel_has_our_typed_packages_the_samples_and_the_licence(wheel):
    with ZipFile(wheel) as archive:
        names = set(archive.namelist())
    (info,) = {name.partition("/")[0] for name in names} - PACKAGES
    config = ROOT / "config"
    samples = (path.relative_to(config) for path in config.glob("samples/**/*.yaml"))
    assert {f"{package}/py.typed" for package in PACKAGES} <= names
    assert {f"moorage/{sample}" for sample in samples} <= names
    assert f"{info}/licenses/LICENSE" in names


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_passes_with_the_sandbox_extra(source, wheel, repository, tmp_path):
    url = wheel.as_uri() if source == "wheel" else f"git+{repository.as_uri()}"
    moorage = install(f"moorage[sandbox] @ {url}", tmp_path)
    assert "Each ended as it should" in run(moorage, "demo", cwd=tmp_path)


def test_the_dashboard_draws_its_pages_from_a_wheel(wheel, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    program = install(f"moorage[sandbox] @ {wheel.as_uri()}", tmp_path)
    with (
        chromium() as browser,
        sandbox(tmp_path / "sandbox", program=program) as env,
        dashboard(tmp_path / "dashboard", env, "--no-open", program=program) as (_, address),
    ):
        flags = "--image=any", "--gpus=2", f"--kubeconfig={env['KUBECONFIG']}"
        run(program, "submit", *flags, "--", "sleep", "600", cwd=tmp_path)
        page = browser.new_page()
        page.goto(address)
        expect(page.get_by_role("link", name="2 used by default, 6 free")).to_be_visible()
        page.get_by_role("link", name="Queue", exact=True).click()
        expect(page.get_by_role("img", name="Running jobs")).to_be_visible()
        assert page.evaluate("Object.keys(Chart.instances).length")


def test_what_needs_no_cluster_needs_no_extra(wheel, tmp_path):
    moorage = install(wheel, tmp_path)
    sample = ROOT / "config" / "samples" / "task-ray.yaml"
    assert run(moorage, "--version", cwd=tmp_path).split() == wheel.name.split("-")[:2]
    assert "kind: RayJob" in run(moorage, "render", sample, cwd=tmp_path)
    assert "kind: Deployment" in run(moorage, "manifests", "--image=example/m:1", cwd=tmp_path)
