"""Handlers, indexes and transforms."""

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from controller import Key, Kind
from controller._cache.store import CacheEntry, IndexedStore
from controller.errors import DecodeError, NotWatched
from tests.runtime.scripted_api import THING, Rig, Thing, line, page, status, thing
from tests.runtime.widgets import marked_partial

pytestmark = pytest.mark.virtual_time


def colours(obj):
    return obj["colours"]


async def names(rig, **query):
    return [str(Key.of(obj)) for obj in await rig.client.list(THING, **query)]


async def test_the_store_is_updated_before_handlers_hear():
    rig, stored = Rig(thing("a", 1)), []
    rig.informer.subscribe(lambda event: stored.append(rig.stored()))
    async with rig.running() as server:
        await server.send(line("ADDED", thing("b", 11)), line("DELETED", thing("a", 12)))
    assert stored == [["a"], ["a", "b"], ["b"]]


async def test_the_cache_is_synced_only_once_handlers_have_heard_the_whole_list():
    rig, synced = Rig(*(thing(f"t{n}", 1) for n in range(250))), []
    rig.informer.subscribe(lambda event: synced.append(rig.cache.synced))
    async with rig.running():
        await rig.cache.wait_synced(1)
    assert synced == [False] * 250


async def test_a_late_handler_first_gets_a_create_for_what_is_stored():
    rig, late = Rig(thing("a", 1)), []
    async with rig.running() as server:
        rig.informer.subscribe(late.append)
        await server.send(line("MODIFIED", thing("a", 11)))
    assert [event.type for event in late] == ["create", "update"]


async def test_a_failing_handler_stops_neither_the_informer_nor_other_handlers():
    rig, later = Rig(thing("a", 1)), []
    rig.informer.subscribe(lambda event: {}["missing"])
    rig.informer.subscribe(later.append)
    async with rig.running() as server:
        await server.send(line("ADDED", thing("b", 11)))
        assert rig.informer.problem is None
    assert [event.key.name for event in later] == ["a", "b"]


async def test_each_read_is_a_copy():
    rig = Rig(thing("a", 1, parts=[1]))
    async with rig.running():
        (await rig.find("a"))["parts"].clear()
        (await rig.client.list(Thing))[0].parts.clear()
        assert (await rig.find("a"))["parts"] == [1]


async def test_what_the_cache_cannot_answer_is_an_error_that_names_the_fix():
    rig = Rig()
    async with rig.running(namespaces=["ns"]):
        for kind, query, fix in [
            (Kind("v1", "Secret"), {}, "call manager.watch"),
            (THING, {"fields": "size=1"}, "add an index"),
            (THING, {"index": ("colour", "red")}, "add_index"),
            (THING, {"namespace": "other"}, "watch that namespace"),
        ]:
            with pytest.raises(NotWatched, match=fix):
                await rig.client.list(kind, **query)


async def test_reads_before_the_first_list_stay_within_the_scope():
    rig = Rig(optional=True, metadata_only=True)
    rig.server.installed = False
    async with rig.running(namespaces=["ns"]) as server:
        server.installed = True
        await rig.client.list(THING)
        with pytest.raises(NotWatched):
            await rig.client.find(THING, "a", namespace="other")
    for call in server.seen("list"):
        assert call.path == "/apis/example.com/v1/namespaces/ns/things"
        assert "as=PartialObjectMetadataList" in call.options["accept"]


async def test_an_object_that_does_not_fit_the_model_affects_only_its_own_key():
    rig, counted = Rig(thing("good", 1)), []
    rig.client._on_decode_error = counted.append
    async with rig.running() as server:
        await server.send(line("ADDED", thing("bad", 11, size="huge")), None)
        with pytest.raises(DecodeError, match=r"Thing ns/bad does not fit its model \(size: "):
            await rig.client.find(Thing, "bad", namespace="ns")
        with capture_logs() as logs:
            assert [each.metadata.name for each in await rig.client.list(Thing)] == ["good"]
    assert "ns/bad" in logs[0]["error"]
    assert counted == [THING, THING]
    assert server.seen("watch")[-1].params["resourceVersion"] == "11"


async def test_an_index_follows_updates_deletes_and_relists():
    rig = Rig(thing("a", 1, colours=["red", "blue"]), thing("b", 2, namespace="z", colours=["red"]))
    rig.informer.add_index("colour", colours)
    async with rig.running() as server:
        assert await names(rig, index=("colour", "red")) == ["ns/a", "z/b"]
        assert await names(rig, index=("colour", "red"), namespace="z") == ["z/b"]
        await server.send(line("MODIFIED", thing("a", 11, colours=["blue"])))
        assert await names(rig, index=("colour", "red")) == ["z/b"]
        await server.send(line("DELETED", thing("a", 12, colours=[])))
        assert await names(rig, index=("colour", "blue")) == []
        server.will_list(page(30, thing("c", 21, colours=["red"])))
        await server.send(line("ERROR", status(410)))
        await anyio.sleep(2)
        assert await names(rig, index=("colour", "red")) == ["ns/c"]


async def test_an_index_that_fails_leaves_the_object_stored_and_a_string_is_one_value():
    rig = Rig(thing("a", 1), thing("b", 2, colours="red"))
    rig.informer.add_index("colour", colours)
    async with rig.running():
        assert await names(rig, index=("colour", "red")) == ["ns/b"]
    assert rig.stored() == ["a", "b"]


async def test_indexes_cannot_be_redefined_or_added_late():
    rig = Rig(metadata_only=True)
    rig.informer.add_index("colour", colours)
    rig.informer.add_index("colour", colours)
    with pytest.raises(ValueError, match="another index"):
        rig.informer.add_index("colour", list)
    async with rig.running():
        with pytest.raises(RuntimeError, match="before the manager starts"):
            rig.informer.add_index("late", colours)


keys = st.builds(Key, st.sampled_from("xy"), st.sampled_from("abc"))
terms = st.sets(st.tuples(st.just("index"), st.sampled_from("123"))).map(tuple)


@given(st.lists(st.tuples(keys, st.none() | terms)))
def test_index_lookups_agree_with_a_scan(changes):
    store = IndexedStore()
    for key, indexed in changes:
        if indexed is None:
            store.pop(key)
        else:
            store.put(key, CacheEntry(b"{}", "", "", indexed))
    for namespace in (None, "x"):
        for term in (None, ("index", "1")):
            assert set(store.keys(namespace, term)) == {
                key
                for key, indexed in dict(changes).items()
                if indexed is not None and namespace in (None, key.namespace)
                if term in (None, *indexed)
            }


@pytest.mark.parametrize("keep", [False, True])
async def test_managed_fields_are_dropped_unless_asked_for(keep):
    rig = Rig(thing("a", 1, metadata={"managedFields": [{}]}), keep_managed_fields=keep)
    async with rig.running():
        assert ("managedFields" in (await rig.find("a"))["metadata"]) == keep


async def test_a_transform_runs_before_storing_and_cannot_lose_the_identity():
    rig = Rig(thing("a", 1, size=1, bulk="x"), transform=lambda obj: {"size": obj["size"]})
    async with rig.running():
        assert await rig.find("a") == rig.events[0].new == marked_partial(thing("a", 1, size=1))


async def test_a_transform_that_misbehaves_affects_only_that_object():
    def transform(obj):
        return {"size": {1} if obj["size"] else 0}  # a set is not JSON

    rig = Rig(thing("raises", 1), thing("set", 2, size=1), transform=transform)
    async with rig.running():
        assert await rig.find("raises") == marked_partial(thing("raises", 1))
        with pytest.raises(DecodeError, match="ns/set"):
            await rig.find("set")
