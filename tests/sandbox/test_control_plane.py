import json
import stat
import subprocess

import pytest
import yaml

from controller.errors import NotFound
from controller.testing import Request, Sandbox, SandboxError


def test_a_fresh_namespace_admits_pods_at_once(sandbox, namespace):
    created = sandbox.kubectl("run", "first", "--image=none", "-n", namespace, "-o", "name")
    assert created.stdout == "pod/first\n"


def test_the_default_namespace_admits_pods(sandbox):
    created = sandbox.kubectl("run", "first", "--image=none", "--dry-run=server", "-o", "json")
    assert json.loads(created.stdout)["metadata"]["namespace"] == "default"


def test_the_kubeconfig_is_self_contained_and_private(sandbox):
    config = yaml.safe_load(sandbox.kubeconfig.read_text())
    assert set(config["users"][0]["user"]) == {"client-certificate-data", "client-key-data"}
    assert config["clusters"][0]["cluster"]["server"].startswith("https://127.0.0.1:")
    assert stat.S_IMODE(sandbox.kubeconfig.stat().st_mode) == 0o600


def test_etcd_listens_inside_a_directory_that_only_its_owner_can_enter(sandbox):
    directory = sandbox.kubeconfig.parent
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert len([path for path in directory.glob("etcd*") if path.is_socket()]) == 2


def test_kubectl_leaves_the_home_directory_alone(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    sandbox.kubectl("get", "namespaces")
    assert list(tmp_path.iterdir()) == []


def test_a_failed_kubectl_quotes_its_stderr(sandbox):
    with pytest.raises(subprocess.CalledProcessError, match='"absent" not found'):
        sandbox.kubectl("get", "namespace", "absent")
    assert sandbox.kubectl("get", "namespace", "absent", check=False).returncode == 1


def test_a_service_account_has_only_its_own_rights_and_is_audited(sandbox, namespace):
    sandbox.kubectl("create", "serviceaccount", "robot", "-n", namespace)
    kubeconfig = sandbox.service_account(namespace, "robot").kubeconfig
    user = f"system:serviceaccount:{namespace}:robot"

    refused = sandbox.kubectl("--kubeconfig", kubeconfig, "delete", "secret", "s", check=False)

    assert "Forbidden" in refused.stderr
    writes = [request for request in sandbox.requests(user) if request.is_write]
    assert writes == [Request("delete", "secrets", "", namespace, "s", 403, user)]


def test_a_missing_service_account_has_no_token(sandbox, namespace):
    with pytest.raises(NotFound, match="absent"):
        sandbox.service_account(namespace, "absent")


def test_a_watch_is_recorded_once_and_the_cluster_itself_never(sandbox, namespace):
    path = f"/api/v1/namespaces/{namespace}/secrets?watch=1&resourceVersion=0&timeoutSeconds=1"
    sandbox.kubectl("get", "--raw", path)
    seen = [
        (each.verb, each.is_write) for each in sandbox.requests() if each.namespace == namespace
    ]
    assert seen == [("watch", False)]


def test_a_sandbox_that_was_not_entered_says_so():
    with pytest.raises(SandboxError, match="not running"):
        Sandbox().kubectl("version")
    with pytest.raises(SandboxError, match="audit=True"):
        Sandbox().requests()
