"""The `ApiClient` of kubernetes-asyncio that a client hands out."""

import asyncio

import pytest
from aiohttp import web
from kubernetes_asyncio.client import (
    ApiException,
    CoreV1Api,
    V1ConfigMap,
    V1ObjectMeta,
    VersionApi,
)
from kubernetes_asyncio.watch import Watch

from controller import Client, LeaderElection, Manager, _election
from controller._http import transport
from controller.errors import LeadershipLost, TransportError
from controller.testing import fake_context
from tests.runtime import manual
from tests.runtime.http_peers import (
    hang_up,
    network_fixture,  # noqa: F401
    status,
    stay_silent,
    until,
)
from tests.runtime.widgets import CONFIG_MAP


@pytest.fixture
async def client(sandbox):
    async with Client(sandbox.connection, name="tests") as client:
        yield client


def config_map(name, **data):
    return V1ConfigMap(metadata=V1ObjectMeta(name=name), data=data)


async def test_the_generated_api_reads_writes_and_raises_its_own_errors(client, namespace):
    async with client.api_client() as api:
        core = CoreV1Api(api)
        await core.create_namespaced_config_map(namespace, config_map("a", one="1"))
        await core.patch_namespaced_config_map("a", namespace, {"data": {"two": "é"}})
        stored = await core.read_namespaced_config_map("a", namespace)
        assert stored.data == {"one": "1", "two": "é"}
        assert [entry.manager for entry in stored.metadata.managed_fields] == ["tests"]
        await core.delete_namespaced_config_map("a", namespace)
        with pytest.raises(ApiException, match="NotFound") as caught:
            await core.read_namespaced_config_map("a", namespace)
    assert caught.value.status == 404


async def test_a_watch_gets_the_largest_objects_and_holds_up_no_request(
    sandbox, namespace, monkeypatch
):
    monkeypatch.setattr(transport, "POOL_SIZE", 1)
    large = config_map("large", text="x" * 1_000_000)
    async with Client(sandbox.connection) as client, client.api_client() as api, Watch() as watch:
        core = CoreV1Api(api)
        await core.create_namespaced_config_map(namespace, large)
        only = "metadata.name=large"
        events = watch.stream(core.list_namespaced_config_map, namespace, field_selector=only)
        assert (await anext(events))["object"].data == large.data
        await core.delete_namespaced_config_map("large", namespace, _request_timeout=30)
        assert (await anext(events))["type"] == "DELETED"


async def test_it_acts_as_the_clients_user(sandbox, namespace):
    connection = sandbox.service_account(namespace, "default")
    async with Client(connection) as client, client.api_client() as api:
        with pytest.raises(ApiException, match=f"system:serviceaccount:{namespace}:default"):
            await CoreV1Api(api).list_namespaced_secret(namespace)


async def test_a_manager_that_has_lost_its_lease_sends_no_write_through_it(
    sandbox, client, namespace, monkeypatch
):
    election = LeaderElection("lock", namespace, lease_duration=600, renew_deadline=400)
    manager = Manager("test", connection=sandbox.connection, leader_election=election)

    async def write_too_late():
        async with manager.client.api_client() as api:
            core, now = CoreV1Api(api), _election._now
            await core.create_namespaced_config_map(namespace, config_map("timely"))
            monkeypatch.setattr(_election, "_now", lambda: now() + 400)
            await core.create_namespaced_config_map(namespace, config_map("late"))

    manager.add(write_too_late)
    with pytest.raises(LeadershipLost):
        await manager.run()
    assert await client.find(CONFIG_MAP, "timely", namespace=namespace)
    assert await client.find(CONFIG_MAP, "late", namespace=namespace) is None


async def test_a_refused_token_is_renewed(network, tmp_path):
    peer = await network.serve_https(status(401), web.json_response({"items": []}))
    (tmp_path / "token").write_text("one")
    connection = network.connection(peer.url, user={"tokenFile": "token"})
    async with Client(connection) as client, client.api_client() as api:
        (tmp_path / "token").write_text("two")
        assert (await CoreV1Api(api).list_namespace()).items == []
    assert peer.seen("Authorization") == ["Bearer one", "Bearer two"]


async def test_it_takes_the_kubeconfigs_proxy_and_path(network):
    proxy = await network.serve(web.json_response({"items": []}))
    connection = network.connection("http://api.invalid/k8s/", cluster={"proxy-url": proxy.url})
    async with Client(connection) as client, client.api_client() as api:
        await CoreV1Api(api).list_namespace(label_selector="a in (b)")
    (request,) = proxy.requests
    assert request.path.startswith("http://api.invalid/k8s/api/v1/namespaces?")
    assert request.query["labelSelector"] == "a in (b)"


async def test_a_delete_whose_outcome_is_unknown_is_not_repeated(network):
    peer = await network.serve(web.json_response({"items": []}), hang_up)
    async with Client(network.connection(peer.url)) as client, client.api_client() as api:
        await CoreV1Api(api).list_namespace()
        with pytest.raises(TransportError, match="connection broke"):
            await CoreV1Api(api).delete_namespace("a")
    assert len(peer.requests) == 2


async def test_a_request_ends_by_its_timeout(network):
    peer = await network.serve(stay_silent)
    async with Client(network.connection(peer.url)) as client, client.api_client() as api:
        with pytest.raises(TransportError, match="timed out"):
            await VersionApi(api).get_code(_request_timeout=0.05)


async def test_the_credentials_go_to_no_other_host(network):
    peer, other = await network.serve_https(), await network.serve_https()
    connection = network.connection(peer.url, user={"token": "abc"})
    async with Client(connection) as client, client.api_client() as api:
        api.configuration.host = other.url
        with pytest.raises(ValueError, match="no other host"):
            await VersionApi(api).get_code()
    assert peer.requests == other.requests == []


async def test_each_block_has_its_own_settings_and_closes_only_what_it_opened(network):
    closed = asyncio.Event()

    async def hold(request):
        await web.StreamResponse().prepare(request)
        try:
            await stay_silent(request)
        finally:
            closed.set()

    peer = await network.serve(hold, web.json_response({"items": []}))
    async with Client(network.connection(peer.url)) as client, client.api_client() as lasting:
        async with client.api_client() as brief:
            brief.set_default_header("X-Brief", "yes")
            unread = await CoreV1Api(brief).list_namespace(watch=True, _preload_content=False)
        await until(closed.is_set)
        assert unread.closed
        with pytest.raises(RuntimeError, match="closed"):
            await CoreV1Api(brief).list_namespace()
        await CoreV1Api(lasting).list_namespace()
    assert peer.seen("X-Brief") == ["yes", None]


async def test_the_example_of_the_manual_runs(client, namespace):
    exec("\n".join(text for _, text, _ in manual.blocks("connections.md")), examples := {})
    await client.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": namespace}}
    )
    assert "a" in await examples["config_map_names"](client, namespace)


async def test_the_fake_client_refuses():
    with pytest.raises(NotImplementedError, match=r"fake client cannot do api_client.*Sandbox"):
        await fake_context().client.api_client().__aenter__()
