"""Several writers of one object keep their own parts, and what release 0.1 applied still goes."""

from collections import Counter
from datetime import UTC, datetime

import pytest
from pydantic import Field

from controller import Client, Condition, Controller, Manager, Model, ObjectMeta, Resource
from controller.errors import Conflict, OwnershipError
from controller.k8s.core.v1 import ConfigMap
from controller.manifests import crd
from controller.meta import set_condition
from controller.testing import eventually, fake_context
from tests.runtime.custom import install_crd, plain_kind
from tests.runtime.widgets import make

NOW = datetime(2030, 1, 1, tzinfo=UTC)


class Status(Model):
    conditions: list[Condition] = Field(default_factory=list)
    backups: int = 0
    replicas: int = 0
    note: str | None = None


class Database(Resource, api_version="shared.example.com/v1"):
    status: Status | None = None


class AtomicDatabase(Database, api_version="shared.example.com/v1"):
    pass


class UpgradedDatabase(Database, api_version="shared.example.com/v1"):
    pass


def with_atomic_conditions(model):
    definition = crd(model)
    status = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
    for keyword in ("x-kubernetes-list-type", "x-kubernetes-list-map-keys"):
        status["properties"]["conditions"].pop(keyword, None)
    return definition


def conditions(*types, status=True):
    result = []
    for type in types:
        set_condition(result, type, status, "Checked", now=NOW)
    return result


def copied(db, type, status=True):
    """The status that was read, with one condition set."""
    result = (db.status or Status()).model_copy(deep=True)
    set_condition(result.conditions, type, status, "Checked", now=NOW)
    return result


def states(db):
    return {each.type: each.status for each in (db.status or Status()).conditions}


async def reread(client, obj):
    return await client.get(type(obj), obj.metadata.name, namespace=obj.key.namespace, live=True)


@pytest.fixture
async def admin(sandbox):
    async with Client(sandbox.connection, name="admin") as client:
        await install_crd(client, Database)
        await install_crd(client, AtomicDatabase, with_atomic_conditions(AtomicDatabase))
        yield client


@pytest.fixture
def manager(sandbox, namespace):
    return Manager("operator", connection=sandbox.connection, namespaces=[namespace])


@pytest.fixture
def meta(namespace):
    return ObjectMeta(name="db", namespace=namespace)


async def until_quiet(controllers, runs, client, obj):
    """Returns the object once a further run of every controller has left it as it was."""

    async def unchanged_by_a_round():
        before = await reread(client, obj)
        for _ in range(2):  # the first may end a run that had already begun
            seen = runs.copy()
            for controller in controllers:
                controller.enqueue(obj.key)
            await eventually(lambda seen=seen: len(runs - seen) == len(controllers))
        return before if await reread(client, obj) == before else None

    return await eventually(unchanged_by_a_round, timeout=20)


@pytest.mark.parametrize(
    ("model", "copies"), [(Database, False), (Database, True), (AtomicDatabase, True)]
)
async def test_two_controllers_keep_their_parts_of_a_status_and_go_quiet(
    admin, manager, meta, model, copies
):
    runs, wanted = Counter(), {"backups": True, "replicas": True}

    def controller(part):
        async def reconcile(db, ctx):
            status = copied(db, part) if copies else Status(conditions=conditions(part))
            if not wanted[part]:
                status.conditions = [each for each in status.conditions if each.type != part]
            setattr(status, part, 3)
            await ctx.client.apply_status(db, status)
            runs[part] += 1

        return Controller(model, reconcile, name=part)

    controllers = [controller(part) for part in wanted]
    for each in controllers:
        manager.add(each)
    async with manager.running():
        db = await until_quiet(controllers, runs, admin, await admin.create(model(metadata=meta)))
        assert states(db) == {"backups": "True", "replicas": "True"}
        assert (db.status.backups, db.status.replicas) == (3, 3)

        wanted["backups"] = False
        assert states(await until_quiet(controllers, runs, admin, db)) == {"replicas": "True"}


async def test_two_controllers_and_the_manager_keep_what_each_applies_to_one_object(
    admin, manager, meta
):
    runs = Counter()

    def controller(name):
        async def reconcile(db, ctx):
            await ctx.client.apply(ConfigMap(metadata=meta, data={name: "1"}))
            runs[name] += 1

        return Controller(Database, reconcile, name=name)

    controllers = [controller("a"), controller("b")]
    for each in controllers:
        manager.add(each)
    async with manager.running():
        shared = await manager.client.apply(ConfigMap(metadata=meta, data={"manager": "1"}))
        await admin.create(Database(metadata=meta))
        shared = await until_quiet(controllers, runs, admin, shared)
    assert shared.data == {"a": "1", "b": "1", "manager": "1"}


async def test_controllers_that_name_one_field_manager_are_one_writer(admin, manager, meta):
    async def applies(data):
        async def reconcile(key, ctx):
            await ctx.client.apply(ConfigMap(metadata=meta, data=data))

        controller = Controller.for_keys(next(iter(data)), reconcile, field_manager="config")
        manager.add(controller)
        controller.enqueue(ConfigMap(metadata=meta).key)

        async def stored():
            return (await reread(admin, ConfigMap(metadata=meta))).data == data

        await eventually(stored)

    async with manager.running():
        await applies({"a": "1"})
        await applies({"b": "1"})


@pytest.fixture(params=["fake", "real", "real with an atomic list"])
async def writers(request, meta):
    if request.param == "fake":
        ctx = fake_context(db := Database(metadata=meta))
        yield ctx.client_as("us"), ctx.client_as("them"), db
        return
    connection = request.getfixturevalue("sandbox").connection
    model = Database if request.param == "real" else AtomicDatabase
    async with Client(connection, name="us") as us, Client(connection, name="them") as them:
        await install_crd(us, model, None if model is Database else with_atomic_conditions(model))
        yield us, them, await us.create(model(metadata=meta))


async def test_a_stale_object_neither_drops_nor_reverts_another_writers_parts(writers):
    us, them, db = writers
    stale = await them.apply_status(db, Status(conditions=conditions("Old"), backups=1))
    newer = Status(conditions=conditions("Old", "New", status=False), backups=2)
    await them.apply_status(stale, newer)

    db = await us.apply_status(stale, copied(stale, "Ours"))
    assert states(db) == {"Old": "False", "New": "False", "Ours": "True"}
    assert db.status.backups == 2


async def test_a_status_that_is_edited_in_place_changes_what_another_writer_set(writers):
    us, them, db = writers
    db = await them.apply_status(db, Status(conditions=conditions("Ready"), note="theirs"))
    db.status.note = "ours"
    set_condition(db.status.conditions, "Ready", False, "Checked", now=NOW)
    db = await us.apply_status(db, db.status)
    assert (states(db), db.status.note) == ({"Ready": "False"}, "ours")


async def test_outside_a_reconciler_a_stale_status_that_was_edited_in_place_is_a_conflict(
    admin, sandbox, meta
):
    db = await admin.apply_status(await admin.create(Database(metadata=meta)), Status(note="1"))
    newest = await admin.apply_status(db, Status(note="2"))
    db.status.note = "ours"
    async with Client(sandbox.connection, name="us") as us:
        with pytest.raises(Conflict, match="read it again, or edit a copy"):
            await us.apply_status(db, db.status)
    assert await reread(admin, db) == newest


async def test_a_stale_reconcile_that_edits_in_place_sends_its_change_and_no_other(
    admin, manager, meta
):
    results = []

    async def reconcile(db, ctx):
        if not results:
            await admin.apply_status(db, Status(note="theirs", backups=2))
            db.status.note = "ours"
            results.append(await ctx.client.apply_status(db, db.status))

    db = await admin.create(Database(metadata=meta))
    await admin.apply_status(db, Status(note="theirs", backups=1))
    manager.add(Controller(Database, reconcile))
    async with manager.running():
        (db,) = await eventually(lambda: results)
    assert (db.status.note, db.status.backups) == ("ours", 2)


async def test_a_writer_can_go_back_to_the_value_that_it_read(writers):
    us, _, db = writers
    db = await us.apply_status(db, Status(conditions=conditions("Ready"), note="done"))
    await us.apply_status(db, Status(conditions=conditions("Ready", status=False), replicas=1))
    again = await us.apply_status(db, db.status)
    assert again.status == db.status


async def test_a_stale_reconcile_does_not_bring_back_what_another_writer_removed(meta):
    ctx = fake_context(db := Database(metadata=meta))
    them = ctx.client_as("them")
    stale = await them.apply_status(db, Status(conditions=conditions("Degraded"), note="slow"))
    await them.apply_status(stale, Status())
    db = await ctx.client.apply_status(stale, copied(stale, "Ours"))
    assert (states(db), db.status.note) == ({"Ours": "True"}, None)


@pytest.mark.parametrize("earlier_applies", [0, 1, 2])
async def test_no_later_apply_of_a_stale_copy_brings_back_what_another_writer_removed(
    writers, earlier_applies
):
    us, them, db = writers
    stale = await them.apply_status(db, Status(conditions=conditions("Degraded"), note="slow"))
    latest = stale
    for _ in range(earlier_applies):
        latest = await us.apply_status(stale, copied(stale, "Ours", status=False))
    ours = [each for each in latest.status.conditions if each.type == "Ours"]
    await them.apply_status(latest, Status(conditions=ours))
    db = await us.apply_status(stale, copied(stale, "Ours"))
    assert (states(db), db.status.note) == ({"Ours": "True"}, None)


async def test_an_atomic_list_is_not_replaced_by_one_that_lacks_anothers_condition(
    admin, sandbox, meta
):
    db = await admin.create(AtomicDatabase(metadata=meta))
    db = await admin.apply_status(db, Status(conditions=conditions("Theirs")))
    async with Client(sandbox.connection, name="us") as us:
        with pytest.raises(OwnershipError, match=r"would erase .* \(Theirs\)"):
            await us.apply_status(db, Status(conditions=conditions("Ours")))
    assert await reread(admin, db) == db


async def test_what_release_0_1_applied_is_dropped_once_a_controller_stops_sending_it(
    admin, sandbox, manager, meta
):
    """That release applied under the manager's bare name, and its conditions were atomic."""
    model, runs = UpgradedDatabase, Counter()
    await install_crd(admin, model, with_atomic_conditions(model))
    async with Client(sandbox.connection, name="operator") as released:
        db = await admin.create(model(metadata=meta))
        db = await released.apply_status(
            db, Status(conditions=conditions("Ready", "Old"), note="old", replicas=1)
        )
        child = await released.apply(
            ConfigMap(metadata=meta, data={"a": "1", "old": "1"}), owner=db
        )
    await admin.patch(child, {"data": {"theirs": "1"}})
    await install_crd(admin, model)

    async def conditions_are_keyed():
        probe = await admin.apply(make(plain_kind(model), meta.namespace, "probe"))
        probe = await admin.apply_status(probe, Status(conditions=conditions("Ready")))
        return "k:" in str(probe["metadata"]["managedFields"])

    await eventually(conditions_are_keyed, timeout=20)

    async def reconcile(db, ctx):
        if db.metadata.name == "db":
            await ctx.client.apply(ConfigMap(metadata=meta, data={"a": "1"}), owner=db)
            await ctx.client.apply_status(db, Status(conditions=conditions("Ready"), replicas=1))
            runs["db"] += 1

    manager.add(controller := Controller(model, reconcile, owns=[ConfigMap]))
    async with manager.running():
        db = await until_quiet([controller], runs, admin, db)
    assert (states(db), db.status.note, db.status.replicas) == ({"Ready": "True"}, None, 1)
    assert (await reread(admin, child)).data == {"a": "1", "theirs": "1"}


async def test_what_release_0_1_applied_does_not_conflict_with_its_successor(
    admin, sandbox, manager, meta
):
    async with Client(sandbox.connection, name="operator") as released:
        await released.apply(ConfigMap(metadata=meta, data={"a": "old", "gone": "1"}))
    async with manager.running():
        ours = await manager.client.apply(ConfigMap(metadata=meta, data={"a": "new"}), force=False)
        assert ours.data == {"a": "new"}
        await admin.patch(ours, {"data": {"a": "theirs"}})
        with pytest.raises(Conflict, match="admin"):
            await manager.client.apply(ConfigMap(metadata=meta, data={"a": "new"}), force=False)
