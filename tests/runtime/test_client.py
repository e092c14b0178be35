"""The client against a real API server."""

import copy

import pytest

from controller import Client, Kind, Model, ObjectMeta, Resource
from controller.errors import (
    AlreadyExists,
    ApiError,
    BadRequest,
    Conflict,
    Invalid,
    NotFound,
    OwnershipError,
    UnknownKind,
)
from controller.testing import eventually
from tests.runtime.widgets import CONFIG_MAP, install, make, names

ROLE = Kind("rbac.authorization.k8s.io/v1", "ClusterRole")
HOLD = "example.com/hold"


class Spec(Model):
    part_count: int = 1
    colour: str | None = None


class Widget(Resource, api_version="client.example.com/v1"):
    spec: Spec = Spec()
    status: dict | None = None


WIDGET = Kind("client.example.com/v1", "Widget")


@pytest.fixture
async def client(sandbox):
    async with Client(sandbox.connection, name="tester") as client:
        await install(client, WIDGET.group)
        yield client


@pytest.fixture
def widget(namespace):
    return Widget(metadata=ObjectMeta(name="a", namespace=namespace))


async def stored(client, namespace):
    return await client.get(WIDGET, "a", namespace=namespace)


async def test_a_model_gives_a_model_and_is_sent_with_its_defaults(client, widget, namespace):
    widget.spec.colour = "red"
    created = await client.create(widget)
    assert created.metadata.uid
    assert not widget.metadata.uid
    assert await client.list(Widget, namespace=namespace) == [created]
    assert (await stored(client, namespace))["spec"] == {"colour": "red", "partCount": 1}
    with pytest.raises(AlreadyExists):
        await client.create(widget)


def test_a_field_that_is_set_to_its_default_is_sent():
    widget = Widget()
    assert "spec" not in widget.to_json()
    widget.spec.part_count = 1
    assert widget.to_json()["spec"] == {"partCount": 1}


async def test_a_dict_gives_a_dict_and_may_hold_models(client, namespace):
    metadata = ObjectMeta(generate_name="a-", namespace=namespace)
    created = await client.create(
        make(WIDGET, "", spec=Spec(part_count=3)) | {"metadata": metadata}
    )
    assert created["spec"] == {"partCount": 3}
    selected = f"metadata.name={created['metadata']['name']}"
    assert await client.list(WIDGET, namespace=namespace, fields=selected) == [created]


async def test_objects_of_kubernetes_asyncio_are_accepted(client, namespace):
    from kubernetes_asyncio.client import V1ConfigMap, V1ObjectMeta

    metadata = V1ObjectMeta(name="a", namespace=namespace)
    obj = V1ConfigMap(api_version="v1", kind="ConfigMap", metadata=metadata)
    obj.binary_data = {"snake_key": "YQ=="}
    for write in (client.create, client.update, client.apply):
        assert (await write(obj))["binaryData"] == {"snake_key": "YQ=="}
    assert (await client.patch(obj, {"data": {"k": "v"}}))["data"] == {"k": "v"}
    assert await client.delete(obj)
    with pytest.raises(ValueError, match="needs both apiVersion and kind"):
        await client.create(V1ConfigMap(metadata=metadata))


async def test_unknown_fields_survive_a_typed_round_trip(client, namespace):
    spec = {"partCount": 2, "part_count": "stray", "new": [{"a": None}], "big": 2**62}
    await client.create(make(WIDGET, namespace, spec=spec, extra={"b": 1.5}))
    widget = await client.get(Widget, "a", namespace=namespace)
    widget.metadata.labels["k"] = "v"
    await client.update(widget)
    after = await stored(client, namespace)
    assert (after["spec"], after["extra"]) == (spec, {"b": 1.5})
    assert after["metadata"]["labels"] == {"k": "v"}
    with pytest.raises(Conflict):
        await client.update(widget)


async def test_each_patch_type_has_its_own_meaning(client, namespace):
    obj = await client.create(make(CONFIG_MAP, namespace, data={"a": "1", "b": "2"}))
    assert (await client.patch(obj, {"data": {"a": None}}))["data"] == {"b": "2"}
    move = [{"op": "move", "from": "/data/b", "path": "/data/c"}]
    assert (await client.patch(obj, move))["data"] == {"c": "2"}

    async def finalizers(name, type):
        patched = await client.patch(obj, {"metadata": {"finalizers": [name]}}, type=type)
        return sorted(patched["metadata"]["finalizers"])

    await finalizers("x.io/a", "merge")
    assert await finalizers("x.io/b", "strategic") == ["x.io/a", "x.io/b"]
    assert await finalizers("x.io/c", "merge") == ["x.io/c"]
    await client.patch(obj, {"metadata": {"finalizers": None}})


async def test_custom_resources_refuse_a_strategic_patch(client, widget):
    with pytest.raises(ApiError) as refused:
        await client.patch(await client.create(widget), {}, type="strategic")
    assert refused.value.code == 415


@pytest.mark.parametrize("patch", [{"extra": {}}, [{"op": "add", "path": "/extra", "value": {}}]])
async def test_a_conditional_patch_conflicts_once_the_object_has_changed(client, widget, patch):
    created = await client.create(widget)
    await client.patch(created, patch, if_unchanged=True)
    with pytest.raises(Conflict):
        await client.patch(created, patch, if_unchanged=True)


async def test_apply_creates_and_then_removes_what_is_left_out(client, widget, namespace):
    widget.spec = Spec(part_count=2, colour="red")
    first = await client.apply(widget)
    assert await client.apply(widget) == first
    first.spec.colour = None  # what was read can be applied, managedFields and all
    await client.apply(first)
    assert (await stored(client, namespace))["spec"] == {"partCount": 2}


async def test_apply_takes_over_a_field_only_with_force(client, sandbox, widget):
    async with Client(sandbox.connection, name="rival") as rival:
        await rival.apply(widget.model_copy(update={"spec": Spec(colour="blue")}))
    widget.spec.colour = "red"
    with pytest.raises(Conflict, match="rival"):
        await client.apply(widget, force=False)
    assert (await client.apply(widget)).spec.colour == "red"


async def test_a_dry_run_stores_nothing_and_strict_refuses_a_typo(client, namespace):
    for write in (client.create, client.apply):
        await write(make(CONFIG_MAP, namespace), dry_run=True)
    with pytest.raises(BadRequest, match="dta"):
        await client.create(make(CONFIG_MAP, namespace, dta={}), strict=True)
    assert await client.find(CONFIG_MAP, "a", namespace=namespace) is None


async def test_status_writes_leave_the_rest_alone(client, widget):
    widget.spec.colour = "red"
    created = await client.apply(widget)
    await client.apply_status(created, {"a": 1, "b": 2})
    after = await client.apply_status(created, {"a": 1})
    assert (after.status, after.spec.colour, after.metadata.generation) == ({"a": 1}, "red", 1)
    after.status, after.spec.colour = {"c": 3}, "blue"
    after = await client.update(after, subresource="status")
    assert (after.status, after.spec.colour) == ({"c": 3}, "red")


async def test_an_unchanged_status_is_no_change_and_none_is_left_out(client, widget):
    first = await client.apply_status(await client.create(widget), Spec(part_count=2, colour=None))
    assert first.status == {"partCount": 2}
    assert await client.apply_status(first, {"partCount": 2}) == first


async def test_apply_status_neither_revives_an_object_nor_reaches_its_successor(
    client, widget, namespace
):
    first = await client.create(widget)
    await client.delete(first)
    with pytest.raises(NotFound):
        await client.apply_status(first, {"done": True})
    await client.create(widget)
    with pytest.raises(NotFound):
        await client.apply_status(first, {"done": True})
    first.metadata.resource_version = ""
    with pytest.raises(NotFound):
        await client.apply_status(first, {"done": True})
    assert "status" not in await stored(client, namespace)


async def test_a_child_takes_its_owners_namespace_and_the_argument_is_unchanged(client, widget):
    owner, child = await client.create(widget), make(CONFIG_MAP, "")
    before = copy.deepcopy(child)
    for write in (client.create, client.apply):
        metadata = (await write(child, owner=owner))["metadata"]
        assert metadata["namespace"] == owner.metadata.namespace
        assert [ref["uid"] for ref in metadata["ownerReferences"]] == [owner.metadata.uid]
    assert child == before


async def test_a_namespaced_object_cannot_own_a_cluster_scoped_one(client, widget, namespace):
    with pytest.raises(OwnershipError):
        await client.create(make(ROLE, "", namespace), owner=await client.create(widget))


async def test_a_finalizer_holds_a_delete_and_never_displaces_another(client, widget, namespace):
    created = await client.create(widget)
    held = await client.add_finalizer(created, HOLD, HOLD)
    assert held.metadata.finalizers == [HOLD]
    assert await client.add_finalizer(held, HOLD) is held
    with pytest.raises(Conflict):
        await client.add_finalizer(created, "example.com/stale")
    assert not await client.delete(held)
    dying = await client.get(Widget, "a", namespace=namespace)
    with pytest.raises(Invalid):
        await client.add_finalizer(dying, "example.com/late")
    await client.remove_finalizer(dying, HOLD)
    assert await client.find(Widget, "a", namespace=namespace) is None
    assert await client.remove_finalizer(dying, HOLD) is dying


@pytest.mark.parametrize("kind", [WIDGET, CONFIG_MAP], ids=str)
@pytest.mark.parametrize("if_unchanged", [False, True])
async def test_to_a_delete_a_successor_counts_as_missing(client, namespace, kind, if_unchanged):
    first = await client.create(make(kind, namespace))
    assert await client.delete(first)
    for _ in ("absent", "replaced"):
        with pytest.raises(NotFound):
            await client.delete(first, if_unchanged=if_unchanged)
        assert await client.delete(first, if_unchanged=if_unchanged, missing_ok=True)
        successor = await client.find(kind, "a", namespace=namespace)
        await client.apply(make(kind, namespace))
    assert successor


async def test_a_conditional_delete_is_never_unconditional(client, widget):
    created = await client.create(widget)
    changed = await client.patch(created, {"spec": {"colour": "red"}})
    with pytest.raises(Conflict):
        await client.delete(created, if_unchanged=True, missing_ok=True)
    with pytest.raises(ValueError, match="no resourceVersion"):
        await client.delete(widget, if_unchanged=True)
    assert await client.delete(changed, if_unchanged=True)


async def test_a_pod_is_reported_gone_only_when_it_is(client, namespace):
    spec = {"nodeName": "nowhere", "containers": [{"name": "c", "image": "none"}]}
    pod = await client.create(make(Kind("v1", "Pod"), namespace, spec=spec))
    assert not await client.delete(pod)
    assert await client.delete(pod, grace_period=0, missing_ok=True)
    assert await client.find(Kind("v1", "Pod"), "a", namespace=namespace) is None


async def test_modify_reads_again_after_a_conflict(client, sandbox, widget, namespace):
    await client.create(widget)
    seen = []

    def change(draft):
        if not seen:
            sandbox.kubectl("label", "-n", namespace, f"widgetry.{WIDGET.group}", "a", "rival=yes")
        seen.append(dict(draft.metadata.labels))
        draft.spec.part_count += 1

    assert (await client.modify(widget, change)).spec.part_count == 2
    assert seen == [{}, {"rival": "yes"}]


async def test_create_or_update_writes_only_what_differs(client, widget):
    async def paint(obj, colour):
        return await client.create_or_update(obj, lambda w: setattr(w.spec, "colour", colour))

    with pytest.raises(NotFound):
        await client.modify(widget, print)
    results = [await paint(widget, colour) for colour in ("red", "red", "blue")]
    assert [outcome for _, outcome in results] == ["created", "unchanged", "updated"]
    assert widget.spec.colour is None
    with pytest.raises(ValueError, match="may not rename"):
        await client.create_or_update(widget, lambda w: setattr(w.metadata, "name", "b"))
    await client.delete(widget)
    assert (await paint(results[-1][0], "red"))[1] == "created"


async def test_discovery_finds_plurals_scopes_and_the_preferred_version(client):
    served, namespaced = await client.resolve(Kind("client.example.com/*", "Widget"))
    assert (served, served.plural, namespaced) == (WIDGET, "widgetry", True)
    assert await client.resolve(ROLE) == (ROLE, False)
    for api_version in ("v1", "apps/v9", "nowhere.example.com/*", "../v1", "a/b/c", ""):
        with pytest.raises(UnknownKind):
            await client.resolve(Kind(api_version, "Scale"))


@pytest.mark.parametrize("name", ["a:b", "a b?watch=1#c", "é&=+", "...", "a\\b"])
async def test_odd_names_reach_their_own_object(client, namespace, name):
    role = Kind("rbac.authorization.k8s.io/v1", "Role")
    created = await client.create(make(role, namespace, name))
    assert await client.get(role, name, namespace=namespace) == created
    assert names(await client.list(role, namespace=namespace)) == [name]
    assert await client.delete(created)


@pytest.mark.parametrize("name", ["", ".", "..", "a/status"])
async def test_a_name_cannot_reach_another_path(client, namespace, name):
    with pytest.raises(ValueError, match="not a valid name"):
        await client.delete(make(CONFIG_MAP, namespace, name))
    with pytest.raises(ValueError, match=r"not a valid name|needs a namespace"):
        await client.get(CONFIG_MAP, "a", namespace=name)


async def test_a_client_that_is_not_open_says_so():
    with pytest.raises(RuntimeError, match="async with"):
        await Client().list(CONFIG_MAP)


@pytest.mark.parametrize(("count", "requests"), [(2, 1), (7, 2)])
async def test_allowing_a_stale_list_costs_two_requests_at_most_and_keeps_the_selector(
    client, sandbox, namespace, monkeypatch, count, requests
):
    monkeypatch.setattr("controller._api.server._SHORT_LIST", 2)
    wanted = [f"a{n}" for n in range(count)]
    await client.create(make(WIDGET, namespace, "a"))
    for name in wanted:
        await client.create(make(WIDGET, namespace, name, labels={"app": "web"}))
    calls = 0

    async def complete():
        nonlocal calls
        calls += 1
        found = await client.list(WIDGET, namespace=namespace, labels="app=web", allow_stale=True)
        return names(found) == wanted

    await eventually(complete)
    lists = [r for r in sandbox.requests() if (r.verb, r.namespace) == ("list", namespace)]
    assert len(lists) == calls * requests
