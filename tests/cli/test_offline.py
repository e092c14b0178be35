"""What the command does with no cluster."""

import json
import shutil
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest
import yaml

from moorage import manifests
from moorage._samples import sample
from moorage.manifests._tree import files
from moorage.settings import Settings
from tests.cli.command import PATIENCE_S, taken_port


def test_version_is_the_packages(moorage):
    assert moorage.succeeds("--version") == f"moorage {version('moorage')}\n"


@pytest.mark.parametrize("args", ["--help", "--version", "submit --help", "usage --help", "run -h"])
def test_help_and_version_import_nothing_heavy(moorage, args):
    result = moorage(*args.split(), PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "typer" in imported
    assert not imported & {"controller", "pydantic", "aiohttp", "rich", "yaml"}


def test_status_imports_neither_the_validator_nor_the_models_of_jobs(moorage):
    result = moorage("status", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "moorage._jobs.status" in imported
    assert not imported & {"jsonschema", "reconcilers.api.task", "reconcilers.api.appwrapper"}
    assert "reconcilers.api.queue" not in imported


@pytest.mark.parametrize("since", ["", "7", "-7d", "yesterday", "2026-02-30", "9" * 400 + "d"])
def test_a_bad_since_is_refused_with_examples(quick, since):
    assert "such as 7d, 36h or " in quick.refuses("usage", f"--since={since}")


def test_a_since_in_the_future_is_refused(quick):
    assert "is in the future" in quick.refuses("usage", "--since=9999-01-01")


def test_a_queue_in_a_file_is_left_to_kubectl(quick, tmp_path):
    queue = "apiVersion: moorage.dev/v1alpha1\nkind: Queue\nmetadata: {name: a}\nspec: {}\n"
    (tmp_path / "queue.yaml").write_text(queue)
    assert "`kubectl apply`" in quick.refuses("render", "queue.yaml")
    (tmp_path / "both.yaml").write_text(f"{queue}---\n{sample('failing').read_text()}")
    result = quick("render", "both.yaml")
    assert (result.returncode, "skipped a Queue" in result.stderr) == (0, True)


def test_manifests_need_no_cluster(quick):
    printed = list(yaml.safe_load_all(quick.succeeds("manifests")))
    assert printed == manifests.everything(Settings())
    assert "Deployment" not in {each["kind"] for each in printed}


def test_config_is_not_stale(pytestconfig):
    config = pytestconfig.rootpath / "config"
    committed = {
        path.relative_to(config).as_posix(): path.read_text(encoding="utf-8")
        for folder in ("crd", "policy", "rbac", "manager", "webhook", "default", "chart")
        for path in (config / folder).rglob("*")
        if path.is_file()
    }
    assert committed == files(config), "run `make manifests`"


@pytest.mark.slow
def test_regenerating_removes_only_files_that_it_once_wrote(tmp_path, pytestconfig):
    def present():
        return {p.relative_to(tmp_path).as_posix() for p in tmp_path.rglob("*") if p.is_file()}

    for folder in "prometheus", "grafana":
        shutil.copytree(pytestconfig.rootpath / "config" / folder, tmp_path / folder)
    (tmp_path / "mine.yaml").write_text("kind: Kustomization\n")
    by_hand, generated = present(), files(tmp_path)
    (tmp_path / "gone.yaml").write_text(generated["rbac/role.yaml"])
    (tmp_path / "gone.tpl").write_text(generated["chart/templates/_helpers.tpl"])
    subprocess.run([sys.executable, "-m", "moorage.manifests", tmp_path], check=True)
    assert present() == {*by_hand, *generated}


def test_no_kubeconfig_is_one_message(moorage):
    assert moorage.env["KUBECONFIG"] in moorage.refuses("run")


def test_an_unreachable_server_is_one_message(moorage, tmp_path):
    with taken_port(listening=False) as port:
        kubeconfig = {
            "clusters": [{"name": "down", "cluster": {"server": f"https://127.0.0.1:{port}"}}],
            "contexts": [{"name": "down", "context": {"cluster": "down"}}],
        }
        (tmp_path / "down").write_text(json.dumps(kubeconfig))
        message = moorage.refuses("run", "--kubeconfig", "down", "--context", "down")
    assert f"127.0.0.1:{port}" in message
    assert "Check that the cluster is running" in message


def test_a_misspelt_setting_is_one_message(moorage, tmp_path):
    (tmp_path / "settings.yaml").write_text("admission:\n  demnad: declared\n")
    assert moorage.refuses("run", "--config", "settings.yaml") == (
        "moorage: settings.yaml:2: admission.demnad is not a setting. "
        "Did you mean admission.demand?\n"
    )


def test_a_message_cannot_drive_the_terminal(quick, tmp_path):
    (tmp_path / "settings.yaml").write_text('"\\e[2J": 1\n')
    assert "\\x1b[2J is not a setting" in quick.refuses("run", "--config", "settings.yaml")


def test_a_bad_flag_is_named_in_its_go_spelling_too(quick):
    assert "--zap-devel: zapDevel is 'maybe'" in quick.refuses("run", "-zap-devel=maybe")


def test_run_handles_a_sigterm_that_comes_before_the_manager_has_started(moorage, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(PATIENCE_S)
        server = f"https://127.0.0.1:{silent.getsockname()[1]}"
        kubeconfig = {
            "clusters": [{"name": "slow", "cluster": {"server": server}}],
            "contexts": [{"name": "slow", "context": {"cluster": "slow"}}],
        }
        (tmp_path / "slow").write_text(json.dumps(kubeconfig))
        flags = ("--kubeconfig", "slow", "--context", "slow")
        with moorage.running("run", *flags) as (process, _), silent.accept()[0]:
            process.terminate()
            assert process.wait(PATIENCE_S) == 0
