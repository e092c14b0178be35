"""What only a real API server can show about the cache."""

import pytest

from controller import Client, Kind, Manager, Model, Resource
from controller.errors import DecodeError, NotWatched, StartupError, UnknownKind
from controller.testing import eventually
from tests.runtime.widgets import CONFIG_MAP, definition, install, make, names

NAMESPACE = Kind("v1", "Namespace")


@pytest.fixture
def manager(sandbox, namespace):
    return Manager("cache-test", connection=sandbox.connection, namespaces=[namespace])


@pytest.fixture
async def other(sandbox):
    """Its writes reach the cache through the watch alone."""
    async with Client(sandbox.connection, name="other") as client:
        yield client


def listen(informer):
    heard = []
    informer.subscribe(lambda event: heard.append((event.type, event.key.name)))
    return heard


async def test_a_crd_absent_at_start_fails_the_manager_and_is_named(sandbox):
    manager = Manager("cache-test", connection=sandbox.connection, sync_timeout=1)
    manager.watch(Kind("absent.example.com/v1", "Widget"))
    with pytest.raises(StartupError, match=r"Widget \(absent.example.com/v1\)"):
        await manager.run()


async def test_an_optional_crd_may_come_go_and_come_back(manager, other, namespace):
    group = f"{namespace}.example.com"
    informer = manager.watch(Kind(f"{group}/*", "Widget"), optional=True)
    heard = listen(informer)
    async with manager.running():
        with pytest.raises(UnknownKind):
            await manager.client.list(informer.kind)
        kind = await install(manager.client, group)
        await other.create(make(kind, namespace, "first"))
        await eventually(lambda: heard == [("create", "first")])

        await other.delete(definition(group))
        await eventually(lambda: isinstance(informer.problem, UnknownKind))
        with pytest.raises(UnknownKind):
            await other.find(kind, "first", namespace=namespace)

        await install(manager.client, group)
        await other.create(make(kind, namespace, "second"))
        await eventually(lambda: heard[1:] == [("delete", "first"), ("create", "second")])
        assert informer.problem is None


async def test_a_bad_object_affects_only_its_own_key(manager, other, namespace):
    class Data(Model):
        size: int

    class Sized(Resource, api_version="v1", kind="ConfigMap"):
        data: Data

    bad = await other.create(make(CONFIG_MAP, namespace, "bad", data={"size": "huge"}))
    manager.watch(Sized, fields="metadata.name!=kube-root-ca.crt")
    async with manager.running():
        await manager.client.create(make(CONFIG_MAP, namespace, "good", data={"size": "1"}))
        assert [each.metadata.name for each in await manager.client.list(Sized)] == ["good"]
        with pytest.raises(DecodeError, match=r"data\.size"):
            await manager.client.find(Sized, "bad", namespace=namespace)
        await manager.client.patch(bad, {"data": {"size": "2"}})
        assert (await manager.client.get(Sized, "bad", namespace=namespace)).data.size == 2
    labels = {"group": "", "kind": "ConfigMap"}
    assert manager.registry.get_sample_value("moorage_decode_errors_total", labels) == 2


async def test_a_real_410_is_recovered_from_by_a_relist(manager, other, namespace, monkeypatch):
    stream, ancient = type(other._api.transport).stream, ["1"]

    def first_from_the_distant_past(self, path, *, params, **options):
        version = ancient.pop() if ancient else params["resourceVersion"]
        return stream(self, path, params={**params, "resourceVersion": version}, **options)

    monkeypatch.setattr(type(other._api.transport), "stream", first_from_the_distant_past)
    # A new kind's watch cache starts at the present, so version 1 lies before all that it holds.
    kind = await install(other, "expired.example.com")
    await other.create(make(kind, namespace))
    heard = listen(manager.watch(kind))
    async with manager.running():
        await eventually(lambda: heard == [("create", "a"), ("update", "a")])
        await other.create(make(kind, namespace, "b"))
        await eventually(lambda: ("create", "b") in heard)


async def test_lists_of_several_pages_are_complete(manager, other, namespace, monkeypatch):
    monkeypatch.setattr("controller._api.server.PAGE_SIZE", 2)
    for name in "abcde":
        await other.create(make(CONFIG_MAP, namespace, name, labels={"app": "x"}))
    manager.watch(CONFIG_MAP, labels="app=x")
    async with manager.running():
        cached = await manager.client.list(CONFIG_MAP)
    live = await other.list(CONFIG_MAP, namespace=namespace, labels={"app": "x"})
    assert names(cached) == names(live) == list("abcde")
    assert {obj["kind"] for obj in cached + live} == {"ConfigMap"}


async def test_an_object_that_stops_matching_the_selector_is_deleted(manager, other, namespace):
    heard = listen(manager.watch(CONFIG_MAP, labels={"app": "x"}))
    async with manager.running():
        obj = await other.create(make(CONFIG_MAP, namespace, labels={"app": "x"}))
        await other.patch(obj, {"metadata": {"labels": {"app": "y"}}})
        await eventually(lambda: heard == [("create", "a"), ("delete", "a")])
        assert await manager.client.find(CONFIG_MAP, "a", namespace=namespace) is None
        assert await manager.client.find(CONFIG_MAP, "a", namespace=namespace, live=True)


async def test_a_metadata_only_cache_holds_no_data(manager, other, namespace):
    await other.create(make(CONFIG_MAP, namespace, "listed", labels={"a": "b"}, data={"k": "v"}))
    informer = manager.watch(CONFIG_MAP, labels="a", metadata_only=True)
    async with manager.running():
        await other.create(make(CONFIG_MAP, namespace, "new", labels={"a": "b"}, data={"k": "v"}))
        await eventually(lambda: len(informer.peek()) == 2)
    for obj in informer.peek():
        assert obj == {"apiVersion": "v1", "kind": "ConfigMap", "metadata": obj["metadata"]}


async def test_several_namespaces_are_one_cache_and_others_are_refused(manager, other, namespace):
    manager.watch(CONFIG_MAP, namespaces=[namespace, "default"], labels={"test": namespace})
    async with manager.running():
        made = [
            await manager.client.create(make(CONFIG_MAP, at, namespace, labels={"test": namespace}))
            for at in (namespace, "default", "kube-public")
        ]
        found = await manager.client.list(CONFIG_MAP)
        assert [obj["metadata"]["namespace"] for obj in found] == ["default", namespace]
        with pytest.raises(NotWatched, match="not in kube-public"):
            await manager.client.find(CONFIG_MAP, namespace, namespace="kube-public")
    for obj in made:
        await other.delete(obj)


async def test_a_namespaced_manager_caches_cluster_scoped_kinds_whole(manager, namespace):
    manager.watch(NAMESPACE)
    async with manager.running():
        for given in ("", namespace, "elsewhere"):
            assert await manager.client.get(NAMESPACE, "default", namespace=given)
            assert "default" in names(await manager.client.list(NAMESPACE, namespace=given))


async def test_every_read_shows_the_write_before_it(manager, namespace):
    client = manager.client
    manager.watch(CONFIG_MAP, labels="app")

    async def cached():
        return await client.find(CONFIG_MAP, "a", namespace=namespace)

    async with manager.running():
        for _ in range(10):
            obj = await client.create(make(CONFIG_MAP, namespace, labels={"app": "x"}))
            assert names(await client.list(CONFIG_MAP)) == ["a"]
            await client.patch(obj, {"metadata": {"labels": None}})
            assert await cached() is None
            await client.patch(obj, {"metadata": {"labels": {"app": "x"}}})
            await client.add_finalizer(await cached(), "example.com/hold")
            assert not await client.delete(obj)
            await client.remove_finalizer(await cached(), "example.com/hold")
            assert await cached() is None


async def test_a_managers_client_can_create_what_has_no_name(manager):
    async with manager.running():
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        answer = await manager.client.create(review)
    assert answer["status"]["userInfo"]["username"] == "kubernetes-admin"
