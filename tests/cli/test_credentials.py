"""As whom a command acts in a pod whose user has a ~/.kube/config, such as a notebook."""

import base64

import pytest
import yaml
from yarl import URL

from controller import logs
from controller._http import kubeconfig
from moorage._samples import sample
from tests.batch.conftest import account

__all__ = ["account"]


@pytest.fixture
def notebook(sandbox, account, namespace, quick, tmp_path, monkeypatch):
    """Runs a command in a pod whose account has no rights, and whose user is an administrator."""
    sandbox.kubectl("wait", "--for=condition=Established", "crd/tasks.moorage.dev")
    flat = sandbox.kubectl("config", "view", "--raw", "--flatten").stdout
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(flat)

    cluster = yaml.safe_load(flat)["clusters"][0]["cluster"]
    token = sandbox.kubectl("create", "token", "default", "-n", namespace).stdout
    (mount := tmp_path / "account").mkdir()
    (mount / "token").write_text(token)
    (mount / "ca.crt").write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", mount)
    monkeypatch.setattr(logs, "configure", lambda *_, **__: None)  # it would outlast the test

    url = URL(cluster["server"])
    del quick.env["KUBECONFIG"]
    quick.env |= {"KUBERNETES_SERVICE_HOST": url.host, "KUBERNETES_SERVICE_PORT": str(url.port)}
    return quick


def test_a_researcher_acts_as_themselves_and_without_a_kubeconfig_as_the_pod(notebook, namespace):
    submit = "submit", sample("task-pod"), "--dry-run", "-n", namespace
    assert "is valid" in notebook.succeeds(*submit)
    (notebook.folder / ".kube/config").unlink()
    assert f"system:serviceaccount:{namespace}:default" in notebook.refuses(*submit)


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_an_administrators_commands_read_their_kubeconfig_too(notebook, command):
    (notebook.folder / ".kube/config").write_text("current-context: mine")
    assert "has no context 'mine'" in notebook.refuses(command)


def test_the_manager_acts_as_its_pod(notebook, namespace):
    assert f"system:serviceaccount:{namespace}:default lacks" in notebook.refuses("run")
