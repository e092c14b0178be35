"""The example, used as its reader would use it."""

import json
import sys

import anyio
import pytest

from controller import Client, Kind
from controller.testing import eventually
from tests.runtime.programs import GREETER, PATIENCE_S, ROOT, fetch, free_port, program

GREETING, CONFIG_MAP = Kind("example.com/v1", "Greeting"), Kind("v1", "ConfigMap")


@pytest.fixture
def account(sandbox, namespace, tmp_path):
    """Installs the manifests, and names a user who has their role and no other."""
    with program(tmp_path, GREETER, "manifests") as (process, _):
        printed = process.communicate(timeout=PATIENCE_S)[0]
    sandbox.kubectl("apply", "--filename=-", input=printed)
    sandbox.kubectl("wait", "--for=condition=Established", "crd/greetings.example.com")
    user = f"system:serviceaccount:{namespace}:default"
    binding = ("clusterrolebinding", namespace)
    sandbox.kubectl("create", *binding, "--clusterrole=greeter", f"--user={user}")
    yield user
    sandbox.kubectl("delete", *binding)
    sandbox.kubectl("delete", "--filename=-", input=printed)


async def test_the_greeter_keeps_its_child_with_only_its_own_role(
    sandbox, namespace, account, tmp_path
):
    async def child(text):
        found = await client.get(CONFIG_MAP, "hello-text", namespace=namespace)
        assert found["data"] == {"text": text}
        return found

    async def reported():
        return (await client.get(GREETING, "hello", namespace=namespace)).get("status")

    async def activity():
        lines = (await fetch(port, "/metrics"))[1].splitlines()
        names = ("workqueue_adds_total", "workqueue_work_duration_seconds_count")
        adds, done = (line.split()[-1] for line in lines if line.startswith(names))
        assert adds == done
        return adds, sum(request.is_write for request in sandbox.requests(account))

    async def idle():
        before = await activity()
        await anyio.sleep(1)  # only an absence of writes has to be waited out
        return before == await activity()

    port = free_port()
    flags = (
        f"--kubeconfig={sandbox.service_account(namespace, 'default').kubeconfig}",
        f"--metrics-bind-address=127.0.0.1:{port}",
        "--health-probe-bind-address=0",
    )
    async with Client(sandbox.connection) as client:
        with program(tmp_path, GREETER, *flags) as (process, log):
            greeting = await client.create(
                {
                    "apiVersion": "example.com/v1",
                    "kind": "Greeting",
                    "metadata": {"name": "hello", "namespace": namespace},
                    "spec": {"message": "hi"},
                }
            )
            first = await eventually(lambda: child("hi"))
            assert first["metadata"]["ownerReferences"][0]["uid"] == greeting["metadata"]["uid"]
            assert await eventually(reported) == {"configMap": "hello-text"}

            await client.patch(first, {"data": {"text": "edited"}})
            await eventually(lambda: child("hi"))
            await client.delete(first)
            second = await eventually(lambda: child("hi"))
            assert second["metadata"]["uid"] != first["metadata"]["uid"]
            await client.patch(greeting, {"spec": {"message": "bye"}})
            await eventually(lambda: child("bye"))
            await eventually(idle)

            metrics = (await fetch(port, "/metrics"))[1]
            assert 'rest_client_requests_total{code="200"' in metrics
            assert ("process_resident_memory_bytes" in metrics) == (sys.platform == "linux")
            process.terminate()
            assert process.wait(PATIENCE_S) == 0
    assert {json.loads(line)["level"] for line in log.read_text().splitlines()} == {"info"}
    assert not [request for request in sandbox.requests(account) if request.code == 403]


def test_the_greeter_passes_strict_mypy(tmp_path):
    check = ("-m", "mypy", "--strict", GREETER)  # other flags would void the cache of `make check`
    with program(tmp_path, *check) as (process, _):
        assert process.communicate()[0].startswith("Success")


def test_the_manual_shows_the_greeter_as_it_is():
    code = GREETER.read_text().split('"""\n\n', 1)[1]
    assert f"```python\n{code}```" in (ROOT / "docs" / "library.md").read_text()
