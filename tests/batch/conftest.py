import pytest

from controller import Client
from controller._http import transport
from controller.testing import Sandbox
from tests.batch.harness import CLUSTER_INFO, NODE, QUEUE, REPORT, ROOT, TASK, WRAPPER, Harness


@pytest.fixture(scope="session")
def account(sandbox: Sandbox):
    """Installs config/ as a user would, and gives the manager's own credentials."""
    for folder in ("crd", "rbac"):
        sandbox.kubectl(
            "apply", "--server-side", "--force-conflicts", "-k", f"{ROOT}/config/{folder}"
        )
    return sandbox.service_account("moorage-system", "moorage")


@pytest.fixture(autouse=True)
def few_connections(monkeypatch):
    """A starting manager asks for every kind at once, and would pay a TLS handshake for each."""
    monkeypatch.setattr(transport, "POOL_SIZE", 4)


@pytest.fixture
async def cluster(sandbox, account, namespace):
    """With no nodes."""
    async with Client(sandbox.connection) as admin:
        harness = Harness(sandbox, account, admin, namespace)
        for kind in (WRAPPER, CLUSTER_INFO, TASK, QUEUE, REPORT):
            await harness.established(kind)
        for node in await admin.list(NODE):
            await admin.delete(node, missing_ok=True)
        yield harness
        await harness.clear()


@pytest.fixture
async def h(cluster):
    """With one node of 8 GPUs."""
    await cluster.add_node(gpus=8)
    return cluster


@pytest.fixture
async def manager(h):
    async with h.manager() as running:
        yield running


@pytest.fixture
async def other(cluster, namespace):
    """The namespace of a second team."""
    cluster.sandbox.create_namespace(name := f"other-{namespace}")
    harness = Harness(cluster.sandbox, cluster.account, cluster.admin, name)
    yield harness
    await harness.clear()
