"""What the fake client promises. Every test runs against it and against a real API server."""

import pytest
from pydantic import Field

from controller import Client, Condition, Kind, Model, ObjectMeta, Resource
from controller.errors import (
    AlreadyExists,
    ApiError,
    BadRequest,
    Conflict,
    Invalid,
    NotFound,
    UnknownKind,
)
from controller.manifests import crd
from controller.testing import eventually, fake_context
from controller.testing._fake.catalog import _built_in
from tests.runtime.widgets import CONFIG_MAP, make, names

HOLD = "example.com/hold"
POD, DEPLOYMENT = Kind("v1", "Pod"), Kind("apps/v1", "Deployment")
GADGET = Kind("contract.example.com/v1", "Gadget")
CONTAINERS = [{"name": "main", "image": "example"}]
BY_TYPE = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}


class Spec(Model):
    size: int | None = None
    colour: str | None = None
    parts: list[str] | None = None


class Status(Model):
    phase: str | None = None
    note: str | None = None
    conditions: list[Condition] = Field(default_factory=list, json_schema_extra=BY_TYPE)


class Gadget(Resource, api_version=GADGET.api_version):
    spec: Spec | None = None
    status: Status | None = None


@pytest.fixture(params=["fake", "real"])
async def world(request):
    if request.param == "fake":
        ctx = fake_context()
        yield ctx.client_as("us"), ctx.client_as("them"), "ns"
        return
    connection = request.getfixturevalue("sandbox").connection
    async with Client(connection, name="us") as us, Client(connection, name="them") as them:

        async def served():
            try:
                return await us.list(Gadget, namespace="default") is not None
            except UnknownKind:
                await us.apply(crd(Gadget))
                return False

        await eventually(served)
        yield us, them, request.getfixturevalue("namespace")


@pytest.fixture
def client(world):
    return world[0]


@pytest.fixture
def other(world):
    return world[1]


@pytest.fixture
def new(world):
    return lambda name="a", kind=GADGET, **fields: make(kind, world[2], name, **fields)


def with_metadata(obj, **metadata):
    return obj | {"metadata": obj["metadata"] | metadata}


async def read(client, obj):
    kind, metadata = Kind(obj["apiVersion"], obj["kind"]), obj["metadata"]
    return await client.find(kind, metadata["name"], namespace=metadata["namespace"])


def condition(type):
    since = {"lastTransitionTime": "2030-01-01T00:00:00Z"}
    return {"type": type, "status": "True", "reason": "Seen", "message": ""} | since


async def test_a_name_is_taken_from_creation_to_deletion(client, new):
    created = await client.create(new(spec={"size": 1, "colour": None}))
    assert created["spec"] == {"size": 1}
    assert {"uid", "resourceVersion", "creationTimestamp"} <= created["metadata"].keys()
    assert await read(client, created) == created
    with pytest.raises(AlreadyExists):
        await client.create(new())
    assert await client.delete(created)
    assert await read(client, created) is None
    assert (await client.create(new()))["metadata"]["uid"] != created["metadata"]["uid"]


async def test_no_write_finds_what_is_absent(client, new):
    for write in (
        lambda: client.update(with_metadata(new(), resourceVersion="1")),
        lambda: client.patch(new(), {"spec": {}}),
        lambda: client.apply_status(new(), {"phase": "Up"}),
        lambda: client.delete(new()),
    ):
        with pytest.raises(NotFound):
            await write()
    assert await client.delete(new(), missing_ok=True)
    with pytest.raises(UnknownKind):
        await client.list(Kind("contract.example.com/v1", "Nothing"))


async def test_a_name_is_given_or_generated(client, world):
    unnamed = Gadget(metadata=ObjectMeta(namespace=world[2]))
    with pytest.raises(Invalid):
        await client.create(unnamed)
    unnamed.metadata.generate_name = "a-"
    first, second = [(await client.create(unnamed)).metadata.name for _ in range(2)]
    assert first != second
    assert (first[:2], len(first)) == ("a-", 7)


async def test_an_object_that_was_read_cannot_be_created(client, new):
    with pytest.raises(ApiError, match="resourceVersion should not be set"):
        await client.create(with_metadata(new(), resourceVersion="1"))


async def test_a_stale_version_conflicts_in_every_conditional_write(client, new):
    stale = await client.create(new(spec={"size": 1}))
    current = await client.patch(stale, {"spec": {"size": 2}})
    for write in (
        lambda: client.update(stale),
        lambda: client.update(stale, subresource="status"),
        lambda: client.apply(stale),
        lambda: client.patch(stale, {"spec": {"size": 3}}, if_unchanged=True),
        lambda: client.patch(stale, [{"op": "remove", "path": "/spec"}], if_unchanged=True),
        lambda: client.delete(stale, if_unchanged=True),
    ):
        with pytest.raises(Conflict):
            await write()
    assert await read(client, stale) == current


async def test_only_a_built_in_kind_is_updated_without_a_version(client, new):
    await client.create(new())
    with pytest.raises(Invalid):
        await client.update(new(spec={"size": 1}))
    await client.create(new(kind=CONFIG_MAP))
    assert (await client.update(new(kind=CONFIG_MAP, data={"a": "b"})))["data"] == {"a": "b"}


async def test_a_uid_protects_the_next_object_of_that_name(client, new):
    old = await client.create(new())
    pinned = with_metadata(new(), uid=old["metadata"]["uid"])
    await client.delete(old)
    with pytest.raises(Conflict):
        await client.apply(pinned)
    successor = await client.create(new())
    for error, write in (
        (NotFound, lambda: client.delete(old)),
        (NotFound, lambda: client.apply_status(old, {"phase": "Up"})),
        (Conflict, lambda: client.update(pinned)),
        (Invalid, lambda: client.apply(pinned)),
        (Invalid, lambda: client.patch(old, pinned)),
    ):
        with pytest.raises(error):
            await write()
    assert await read(client, old) == successor


async def test_a_write_that_changes_nothing_keeps_the_version(client, new):
    first = await client.apply(new(spec={"size": 1}))
    assert await client.apply(new(spec={"size": 1})) == first
    assert await client.update(first) == first
    assert await client.patch(first, {"spec": {"size": 1}}) == first


async def test_the_generation_counts_changes_to_the_spec_alone(client, new):
    obj = await client.create(new(spec={"size": 1}))
    await client.patch(obj, {"metadata": {"labels": {"a": "b"}, "generation": 9}})
    assert (await client.apply_status(obj, {"phase": "Up"}))["metadata"]["generation"] == 1
    assert (await client.patch(obj, {"spec": {"size": 2}}))["metadata"]["generation"] == 2
    assert "generation" not in (await client.create(new(kind=CONFIG_MAP)))["metadata"]


async def test_a_write_reaches_either_the_status_or_the_rest(client, new):
    obj = await client.create(new(spec={"size": 1}, status={"phase": "Early"}))
    assert "status" not in obj
    change = {"spec": {"size": 2}, "status": {"phase": "Up"}}
    obj = await client.update(with_metadata(obj, labels={"a": "b"}) | change, subresource="status")
    assert (obj["spec"], obj["status"]) == ({"size": 1}, {"phase": "Up"})
    assert "labels" not in obj["metadata"]
    for obj in (
        await client.patch(new(), {"spec": {"size": 3}, "status": None}),
        await client.apply(new(spec={"size": 3}, status={"phase": "Down"})),
    ):
        assert (obj["spec"], obj["status"]) == ({"size": 3}, {"phase": "Up"})
    with pytest.raises(NotFound):
        await client.patch(await client.create(new(kind=CONFIG_MAP)), {}, subresource="status")


async def test_a_merge_patch_merges_maps_and_replaces_lists(client, new):
    obj = await client.create(new(spec={"size": 1, "colour": "red", "parts": ["a"]}))
    obj = await client.patch(obj, {"spec": {"colour": None, "parts": ["b"]}})
    assert obj["spec"] == {"size": 1, "parts": ["b"]}
    with pytest.raises(BadRequest):
        await client.patch(obj, {"metadata": {"name": "b"}})


async def test_a_json_patch_happens_whole_or_not_at_all(client, new):
    append = {"op": "add", "path": "/spec/parts/-", "value": "b"}
    obj = await client.patch(await client.create(new(spec={"parts": ["a"]})), [append])
    assert obj["spec"] == {"parts": ["a", "b"]}
    for failing in (
        {"op": "test", "path": "/spec/parts/0", "value": "z"},
        {"op": "remove", "path": "/spec/size"},
        {"op": "add", "path": "/status/phase", "value": "Up"},
    ):
        with pytest.raises(Invalid):
            await client.patch(obj, [append, failing])
    assert await read(client, obj) == obj


async def test_an_apply_removes_what_only_this_manager_sent_before(client, other, new):
    def text(keys, **fields):
        return new(kind=CONFIG_MAP, data=dict.fromkeys(keys, "x"), **fields)

    await client.apply(text(["kept", "dropped", "shared"], labels={"a": "b"}))
    await other.apply(text(["shared", "theirs"]))
    await client.patch(text([]), {"data": {"patched": "x"}})
    obj = await client.apply(text(["kept"]))
    assert obj["data"].keys() == {"kept", "shared", "theirs", "patched"}
    assert "labels" not in obj["metadata"]


async def test_only_a_forced_apply_takes_a_field_back(client, other, new):
    intent = new(spec={"size": 1, "parts": ["a"]})
    await other.patch(await client.apply(intent), {"spec": {"parts": ["b"], "colour": "red"}})
    with pytest.raises(Conflict, match="them"):
        await client.apply(intent, force=False)
    assert (await client.apply(intent))["spec"] == {"size": 1, "parts": ["a"], "colour": "red"}
    assert (await client.apply(new(spec={"size": 1})))["spec"] == {"size": 1, "colour": "red"}


async def test_managers_share_finalizers_and_keyed_lists_entry_by_entry(client, other, new):
    await client.apply(with_metadata(new(), finalizers=[HOLD]))
    await other.apply(with_metadata(new(), finalizers=["example.com/theirs"]))
    assert (await client.apply(new()))["metadata"]["finalizers"] == ["example.com/theirs"]
    await client.apply_status(new(), {"note": "x", "conditions": [condition("Ours")]})
    obj = await other.apply_status(new(), {"conditions": [condition("Theirs")]})
    assert obj["status"]["conditions"] == [condition("Ours"), condition("Theirs")]
    obj = await client.apply_status(new(), {"phase": "Up"})
    assert obj["status"] == {"phase": "Up", "conditions": [condition("Theirs")]}


async def test_a_finalizer_holds_a_deleted_object_until_it_is_removed(client, new):
    obj = await client.add_finalizer(await client.create(new()), HOLD)
    assert not await client.delete(obj)
    held = await read(client, obj)
    assert held["metadata"]["deletionTimestamp"]
    assert held["metadata"]["generation"] == 2
    assert not await client.delete(obj)
    assert await client.patch(held, {"metadata": {"deletionTimestamp": None}}) == held
    with pytest.raises(Invalid):
        await client.add_finalizer(held, "example.com/late")
    await client.remove_finalizer(held, HOLD)
    assert await read(client, obj) is None


async def test_only_a_pod_on_a_node_has_a_grace_period(client, new):
    assert await client.delete(await client.create(new(kind=POD, spec={"containers": CONTAINERS})))
    bound = await client.create(new(kind=POD, spec={"containers": CONTAINERS, "nodeName": "gone"}))
    assert not await client.delete(bound)
    assert await client.delete(bound, grace_period=0, missing_ok=True)  # a kubelet may be first
    assert await read(client, bound) is None


async def test_a_list_selects_by_namespace_labels_and_fields(client, new, world):
    for name, labels in {"c": None, "b": {"tier": "db"}, "a": {"tier": "web"}}.items():
        await client.create(new(name, labels=labels))

    async def found(namespace=world[2], **query):
        return names(await client.list(GADGET, namespace=namespace, **query))

    assert await found() == ["a", "b", "c"]
    assert await found("default") == []
    assert await found(labels="tier notin (web)") == ["b", "c"]
    assert await found(labels="tier", fields="metadata.name!=a") == ["b"]
    assert await found(fields="metadata.name=c") == ["c"]
    with pytest.raises(BadRequest):
        await found(fields="spec.size=1")


async def test_a_dry_run_answers_and_stores_nothing(client, new):
    for write in (client.create, client.apply):
        assert (await write(new(), dry_run=True))["metadata"]["uid"]
    assert await read(client, new()) is None
    obj = await client.create(new())
    assert (await client.apply(new(spec={"size": 2}), dry_run=True))["spec"] == {"size": 2}
    assert await read(client, obj) == obj
    with pytest.raises(AlreadyExists):
        await client.create(new(), dry_run=True)


async def test_a_deployment_counts_its_annotations_as_a_generation(client, new):
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": CONTAINERS}}
    spec = {"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    obj = await client.create(new(kind=DEPLOYMENT, spec=spec))
    obj = await client.patch(obj, {"metadata": {"annotations": {"a": "b"}}})
    assert obj["metadata"]["generation"] == 2


async def test_the_built_in_kinds_are_served_as_the_fake_has_them(sandbox):
    async with Client(sandbox.connection) as client:
        for served in _built_in():
            endpoint = await client._api.discovery.resolve(served.kind)
            listed = (await client._api.discovery._get(endpoint.prefix))["resources"]
            has_status = f"{endpoint.plural}/status" in {each["name"] for each in listed}
            real = endpoint.plural, endpoint.namespaced, has_status
            assert (served.plural, served.namespaced, served.has_status) == real
