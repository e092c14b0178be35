"""Several versions of one kind, on a real API server."""

import pytest
from anyio import to_thread
from pydantic import field_validator

from controller import Controller, Kind, Manager, Model, ObjectMeta, Resource
from controller.errors import ApiError
from controller.testing import eventually
from controller.webhooks import Conversion, Denied
from tests.runtime.programs import fetch, free_port
from tests.runtime.widgets import make
from tests.webhooks.serving import by_kind, manager_of, printed, serving

GROUP = "conversion.test.dev"


class Status(Model):
    ready: bool = False


class Address(Model):
    address: str
    note: str | None = None


class HostAndPort(Model):
    host: str
    port: int

    @field_validator("host")
    @classmethod
    def _is_not_shouted(cls, host):
        if host.isupper():
            raise ValueError("write it in lower case")
        return host


class Url(Model):
    url: str


class PeerV1(Resource, api_version=f"{GROUP}/v1", kind="Peer"):
    spec: Address
    status: Status | None = None


class Peer(Resource, api_version=f"{GROUP}/v2"):
    spec: HostAndPort
    status: Status | None = None


class PeerV3(Resource, api_version=f"{GROUP}/v3", kind="Peer"):
    spec: Url
    status: Status | None = None


def from_v1(old):
    host, colon, port = old.spec.address.partition(":")
    if not colon:
        raise Denied("needs a port", field="spec.address")
    kept = {"test.dev/note": old.spec.note} if old.spec.note else {}
    return Peer(metadata=ObjectMeta(annotations=kept), spec=HostAndPort(host=host, port=int(port)))


def to_v1(peer):
    note = peer.metadata.annotations.pop("test.dev/note", None)
    return PeerV1(spec=Address(address=f"{peer.spec.host}:{peer.spec.port}", note=note))


def from_v3(new):
    host, port = new.spec.url.removeprefix("tcp://").split(":")
    return Peer(spec=HostAndPort(host=host, port=int(port)))


def to_v3(peer):
    return PeerV3(spec=Url(url=f"tcp://{peer.spec.host}:{peer.spec.port}"))


V1 = Conversion(PeerV1, Peer, from_v1, to_v1, deprecated="use v2")
V3 = Conversion(PeerV3, Peer, from_v3, to_v3)


def peer(version, namespace, **spec):
    return make(Kind(f"{GROUP}/{version}", "Peer"), namespace, labels={"a": "b"}, spec=spec)


async def test_an_object_reads_whole_in_every_version(sandbox, admin, namespace):
    async with serving(sandbox, V1, V3):
        created = await admin.create(peer("v1", namespace, address="db:5432", note="main"))
        await admin.patch(created, {"status": {"ready": True}}, subresource="status")
        models = PeerV1, Peer, PeerV3
        one, two, three = [await admin.get(model, "a", namespace=namespace) for model in models]
        done = await to_thread.run_sync(
            sandbox.kubectl, "get", f"peers.v1.{GROUP}", "-n", namespace
        )
    assert one.spec == Address(address="db:5432", note="main")
    assert two.spec == HostAndPort(host="db", port=5432)
    assert three.spec == Url(url="tcp://db:5432")
    assert (one.metadata.annotations, two.metadata.annotations) == ({}, {"test.dev/note": "main"})
    for each in one, two, three:
        assert (each.status.ready, each.metadata.labels) == (True, {"a": "b"})
        assert each.metadata.uid == created["metadata"]["uid"]
    assert done.stderr == "Warning: use v2\n"


async def test_a_manager_whose_cache_needs_its_own_conversion_starts(sandbox, admin, namespace):
    async def reconcile(obj, ctx):
        await ctx.client.apply_status(obj, Status(ready=obj.spec.url.endswith(":2")))

    async def status():
        return (await admin.get(Peer, "a", namespace=namespace)).status

    async def has_status(ready):
        return await status() == Status(ready=ready)

    async with serving(sandbox, V1, V3):
        await admin.apply(peer("v1", namespace, address="db:1", note="first"))
    async with serving(sandbox, V1, V3, Controller(PeerV3, reconcile), namespaces=[namespace]):
        await eventually(lambda: has_status(False))
        # The server converts parts of an object too, when its writers use different versions.
        changed = await admin.apply(peer("v1", namespace, address="db:2"))
        assert changed["spec"] == {"address": "db:2"}
        await eventually(lambda: has_status(True))


async def test_a_manager_with_a_conversion_is_ready_without_its_cache(sandbox):
    port = free_port()
    async with serving(sandbox, V1, V3, probe_address=f"127.0.0.1:{port}"):
        expected = "[+]webhooks ok\nreadyz check passed\n"
        assert await fetch(port, "/readyz?verbose") == (200, expected)


async def test_an_applied_file_can_move_to_another_version(sandbox, admin, namespace):
    async with serving(sandbox, V1, V3):
        await admin.apply(peer("v1", namespace, address="db:1"))
        await admin.apply(peer("v2", namespace, host="db", port=2))
        await admin.apply(peer("v3", namespace, url="tcp://db:3"))
        stored = await admin.apply(peer("v1", namespace, address="db:4"))
        assert stored["spec"] == {"address": "db:4"}

        # Another writer's field has no place in a part of v2, so this apply would lose it.
        await admin.patch(stored, {"spec": {"note": "mine"}})
        with pytest.raises(ApiError, match=r"spec\.address: Field required"):
            await admin.apply(peer("v2", namespace, host="db", port=5))
        assert (await admin.get(PeerV1, "a", namespace=namespace)).spec.note == "mine"


async def test_what_cannot_be_converted_is_refused_with_the_cause(sandbox, admin, namespace):
    async with serving(sandbox, V1, V3):
        for address, cause in (
            ("db", r"spec\.address: needs a port"),
            ("DB:1", "host: .*write it in lower case"),
            ("db:x", "the function failed with ValueError"),
        ):
            with pytest.raises(ApiError, match=f"Peer .*{namespace}/a to v2: {cause}"):
                await admin.create(peer("v1", namespace, address=address))


async def test_one_object_that_fails_a_validator_does_not_spoil_a_list(sandbox, admin, namespace):
    async with serving(sandbox, V1, V3):
        await admin.create(peer("v2", namespace, host="DB", port=1))
        assert [each.spec.url for each in await admin.list(PeerV3, namespace=namespace)] == [
            "tcp://DB:1"
        ]


@pytest.mark.parametrize("crds", [[], [Peer], [PeerV1, Peer, PeerV3]])
def test_all_versions_are_printed_as_one_crd(capsys, crds):
    objects = printed(capsys, manager_of(V1, V3), crds=crds)
    assert [obj["kind"] for obj in objects].count("CustomResourceDefinition") == 1
    spec = by_kind(objects)["CustomResourceDefinition"]["spec"]
    versions = {each["name"]: each["storage"] for each in spec["versions"]}
    assert versions == {"v1": False, "v2": True, "v3": False}
    assert spec["conversion"]["webhook"]["clientConfig"]["service"]["name"] == "hooks-webhook"


def test_versions_that_do_not_fit_together_are_refused():
    class Other(Resource, api_version=f"{GROUP}/v4", kind="Peer", namespaced=False):
        pass

    with pytest.raises(ValueError, match="not two versions of one kind"):
        Conversion(Other, Peer, from_v1, to_v1)
    with pytest.raises(ValueError, match="convert each version to one model"):
        manager_of(V1, Conversion(Peer, PeerV3, to_v3, from_v3))
    with pytest.raises(ValueError, match="already a Conversion for Peer"):
        manager_of(V1, Conversion(PeerV1, Peer, from_v1, to_v1))
    with pytest.raises(SystemExit, match="add a Conversion"):
        Manager("hooks").main(["manifests"], crds=[PeerV1, Peer])
    with pytest.raises(SystemExit, match="in both crds and external"):
        manager_of(V1).main(["manifests"], external=[Peer])


def test_an_async_conversion_is_refused():
    async def to_stored(old):
        return from_v1(old)

    with pytest.raises(TypeError, match="takes plain functions"):
        Conversion(PeerV1, Peer, to_stored, to_v1)


async def test_a_status_that_the_other_version_cannot_hold_is_reported_once(
    sandbox, admin, namespace, logged
):
    class Phase(Model):
        phase: str = ""

    class Wider(Status, Phase):
        pass

    class LinkV1(Resource, api_version=f"{GROUP}/v1", kind="Link"):
        status: Status | None = None

    class Link(Resource, api_version=f"{GROUP}/v2"):
        status: Wider | None = None

    async with serving(sandbox, Conversion(LinkV1, Link, lambda _: Link(), lambda _: LinkV1())):
        link = await admin.create(Link(metadata=ObjectMeta(name="a", namespace=namespace)))
        await admin.patch(link, {"status": {"ready": True, "phase": "Up"}}, subresource="status")
        for _ in range(2):
            assert (await admin.get(LinkV1, link.key)).status == Status(ready=True)
    [warning] = [entry["event"] for entry in logged if "loses" in entry["event"]]
    assert "to v1 loses fields of the status" in warning
