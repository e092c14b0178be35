"""The certificates that a manager makes itself, with only the rights that its manifests grant."""

import base64
import itertools
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller import Kind, LeaderElection, ObjectMeta
from controller._webhooks.rotation import Certificates
from controller.errors import ServerError, StartupError
from controller.k8s.core.v1 import ConfigMap, Secret
from controller.manifests import to_yaml
from controller.testing import eventually
from controller.webhooks import MutatingWebhook, WebhookServer
from tests.runtime.programs import fetch, free_port
from tests.runtime.stage import ABSENT
from tests.webhooks.serving import by_kind, manager_of, printed

CONFIGURATION = Kind("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration")
START, YEAR = datetime(2030, 1, 1, tzinfo=UTC), timedelta(days=365)


@settings(max_examples=30)
@given(st.lists(st.timedeltas(timedelta(0), 2 * YEAR) | st.just(timedelta(0)), max_size=6))
def test_whatever_the_outages_the_served_certificate_is_valid_and_was_trusted_before(outages):
    now, certificates = START, Certificates.issue("a.b.svc", START, YEAR)
    for outage in outages:
        now = certificates.renewal_time(YEAR)
        assert now < certificates.current.expires
        now += outage
        while certificates.renewal_time(YEAR) <= now:
            before, certificates = certificates, certificates.renewed(now, YEAR)
            # Neither the API server nor a replica fails a request if it lags by one step.
            assert certificates.current.certificate in base64.b64decode(before.ca_bundle)
            assert before.current.certificate in base64.b64decode(certificates.ca_bundle)
        assert now < certificates.current.expires
        assert Certificates.from_secret(certificates.to_secret(), "a.b.svc") == certificates


def test_a_secret_that_is_damaged_or_for_another_host_counts_as_empty():
    certificates = Certificates.issue("a.b.svc", START, YEAR)
    data = certificates.to_secret()
    assert Certificates.from_secret(data, "a.c.svc") is None
    wrong_key = certificates.current.certificate + certificates.next.key
    for damage in b"", b"text", certificates.current.certificate, wrong_key:
        damaged = data | {"current.pem": base64.b64encode(damage).decode()}
        assert Certificates.from_secret(damaged, "a.b.svc") is None


def stamping(replica):
    async def stamp(obj, request):
        obj.data["replica"] = replica

    return MutatingWebhook(ConfigMap, stamp, labels="stamp")


async def stamped(admin):
    obj = ConfigMap(metadata=ObjectMeta(name="a", namespace="default", labels={"stamp": ""}))
    return (await admin.create(obj, dry_run=True)).data.get("replica")


async def answers(admin):
    with suppress(ServerError):
        return await stamped(admin)


async def bundle(admin):
    return (await admin.get(CONFIGURATION, "hooks"))["webhooks"][0]["clientConfig"].get("caBundle")


class Deployed:
    """Replicas in this process, behind a Service that leads to one of them at a time."""

    def __init__(self, sandbox, admin, namespace):
        self.sandbox, self.admin, self.namespace = sandbox, admin, namespace
        self.ports = {}

    def replica(self, name, **options):
        self.ports[name] = port = free_port()
        return manager_of(
            stamping(name),
            connection=self.sandbox.service_account(self.namespace, "hooks"),
            webhook_server=WebhookServer(f"127.0.0.1:{port}", cert_lifetime=timedelta(seconds=10)),
            leader_election=LeaderElection("hooks"),
            **options,
        )

    async def route_to(self, name):
        port = {"op": "add", "path": "/webhooks/0/clientConfig/service/port"}
        configuration = await self.admin.get(CONFIGURATION, "hooks")
        await self.admin.patch(configuration, [port | {"value": self.ports[name]}])

    async def secret(self):
        return await self.admin.get(Secret, "hooks-webhook-certificates", namespace=self.namespace)


@pytest.fixture
def deployed(sandbox, admin, namespace, capsys, monkeypatch):
    flags = "--image=hooks", f"--install-namespace={namespace}"
    objects = printed(capsys, manager_of(stamping("")), *flags)
    objects.remove(by_kind(objects)["Deployment"])
    by_kind(objects)["Service"]["spec"] = {"type": "ExternalName", "externalName": "localhost"}
    sandbox.kubectl("apply", "-f-", input=to_yaml(objects))
    monkeypatch.setattr("controller._webhooks.server._DRAIN_S", 0.0)
    monkeypatch.setattr("controller._webhooks.server.in_cluster", lambda: True)
    monkeypatch.setattr("controller._manager.leadership.in_cluster", lambda: True)
    deployed = Deployed(sandbox, admin, namespace)
    deployed.manifests = to_yaml(objects)
    yield deployed
    sandbox.kubectl("delete", "--ignore-not-found", "-f-", input=deployed.manifests)


@asynccontextmanager
async def running_together(*managers):
    async with anyio.create_task_group() as tasks:
        for manager in managers:
            tasks.start_soon(manager.run)
        yield
        for manager in managers:
            manager.stop()


async def test_an_admission_webhook_does_not_make_a_manager_ready_before_its_cache(deployed):
    port = free_port()
    manager = deployed.replica("a", probe_address=f"127.0.0.1:{port}")
    manager.watch(ABSENT)

    async def serves_webhooks():
        return await fetch(port, "/readyz/webhooks") == (200, "ok")

    async with running_together(manager):
        await eventually(serves_webhooks)
        status, text = await fetch(port, "/readyz")
    assert (status, "[-]cache failed" in text) == (500, True)


async def test_two_replicas_share_and_renew_with_no_failed_request(deployed, admin):
    ports = free_port(), free_port()
    replicas = [
        deployed.replica(name, probe_address=f"127.0.0.1:{port}")
        for name, port in zip("ab", ports, strict=True)
    ]

    async def are_ready():
        return [await fetch(port, "/readyz") for port in ports] == [(200, "ok")] * 2

    async with running_together(*replicas):
        await eventually(are_ready)
        await deployed.route_to("a")
        await eventually(lambda: answers(admin))
        served, answered = set(), set()
        # A change of the port also makes the API server open a new connection.
        for name in itertools.cycle("ab"):
            await deployed.route_to(name)
            answered.add(await stamped(admin))
            served.add((await deployed.secret()).data["current.pem"])
            if len(served) == 3:
                break
            await anyio.sleep(0.1)
        assert answered == {"a", "b"}
    user = f"system:serviceaccount:{deployed.namespace}:hooks"
    assert not [each for each in deployed.sandbox.requests(user) if each.code == 403]


async def test_a_lost_bundle_comes_back_and_an_emptied_secret_gets_new_keys(deployed, admin):
    async def differs_from(old):
        return await bundle(admin) not in (old, None)

    async with deployed.replica("a").running():
        kubectl = deployed.sandbox.kubectl
        kubectl("apply", "-f-", input=deployed.manifests)
        assert await bundle(admin)
        assert (await deployed.secret()).data

        await admin.delete(await admin.get(CONFIGURATION, "hooks"))
        kubectl("apply", "-f-", input=deployed.manifests)
        old = await eventually(lambda: bundle(admin))

        secret = await deployed.secret()
        await admin.patch(secret, {"data": None})
        await eventually(lambda: differs_from(old))
        assert not set((await deployed.secret()).data.values()) & set(secret.data.values())
        await deployed.route_to("a")
        assert await eventually(lambda: answers(admin)) == "a"


async def test_a_manager_with_no_secret_says_what_to_apply(deployed, admin):
    await admin.delete(await deployed.secret())
    with pytest.raises(StartupError, match=r"hooks-webhook-certificates not found.*`manifests`"):
        async with deployed.replica("a", sync_timeout=2).running():
            pass


async def test_a_manager_outside_the_cluster_is_called_at_its_url(sandbox, admin, capsys):
    address = f"127.0.0.1:{free_port()}"
    objects = printed(capsys, manager_of(stamping("")), f"--webhook-url=https://{address}")
    assert list(by_kind(objects)) == ["ClusterRole", "MutatingWebhookConfiguration"]
    sandbox.kubectl("apply", "-f-", input=to_yaml(objects))
    server = WebhookServer(address, f"https://{address}")
    try:
        manager = manager_of(stamping("a"), connection=sandbox.connection, webhook_server=server)
        async with manager.running():
            assert await eventually(lambda: answers(admin)) == "a"
    finally:
        sandbox.kubectl("delete", "-f-", input=to_yaml(objects))
