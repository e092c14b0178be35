"""Any tenant can store JSON that our parsers refuse. Only that object may suffer."""

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller import Key, Manager, Resource
from controller._objects.wire import is_incomplete, pack, parse, parse_page
from controller.errors import DecodeError
from controller.testing import eventually
from tests.runtime.scripted_api import THING, Rig, Thing, line, page, thing
from tests.runtime.widgets import install, make, names

LABELS = {"labels": {"team": "x"}}
SPOILERS = {
    "too deep to write": b"[" * 300 + b"]" * 300,
    "too deep to parse": b'{"a":' * 1100 + b"1" + b"}" * 1100,
    "as deep as the server allows": b'["]\\"",' * 9990 + b"1" + b"]" * 9990,
    "lone surrogate": b'"\\ud800"',
}


def nested(depth):
    return orjson.Fragment(b"[" * depth + b"]" * depth)


@pytest.mark.virtual_time
@pytest.mark.parametrize("spoiler", SPOILERS.values(), ids=SPOILERS)
async def test_lists_and_watches_go_on_and_handlers_see_the_metadata(spoiler):
    def spoilt(name, version):
        return thing(name, version, metadata=LABELS, spec=orjson.Fragment(spoiler))

    rig, good = Rig(), thing("good", 2, metadata=LABELS, spec=nested(150))
    rig.server.will_list(page(10, spoilt("listed", 1), good))
    async with rig.running() as server:
        await server.send(line("ADDED", spoilt("watched", 11)), None)
        assert [event.new["metadata"]["labels"] for event in rig.events] == [{"team": "x"}] * 3
        assert server.seen("watch")[-1].params["resourceVersion"] == "11"
        for kind in (THING, Thing):
            for name in ("listed", "watched"):
                with pytest.raises(DecodeError, match=f"ns/{name} is nested too deeply"):
                    await rig.client.find(kind, name, namespace="ns")
        for query in ({}, {"labels": "team=x"}, {"live": True}):
            assert orjson.dumps(await rig.client.list(THING, **query)) == orjson.dumps([good])
        with pytest.raises(ValueError, match="incomplete"):
            await rig.client.update(rig.events[0].new)


@pytest.mark.virtual_time
async def test_an_object_too_deep_only_for_pydantic_is_a_decode_error_on_every_path():
    rig = Rig(thing("a", 1, metadata=LABELS, spec=nested(230)))
    async with rig.running():
        with pytest.raises(DecodeError, match="ns/a"):
            await rig.client.get(Thing, "a", namespace="ns")
        for query in ({}, {"labels": "team=x"}, {"live": True}):
            assert await rig.client.list(Thing, **query) == []
        assert await rig.find("a")


@given(st.text('[]{}"\\,a'), st.integers(1, 3000))
def test_an_object_is_either_intact_or_marked_and_its_neighbours_are_intact(text, depth):
    sent = {text: text, "spec": nested(depth)}
    before, obj, after = parse(orjson.dumps([text, sent, {text: [text]}]))
    packed = pack(obj)
    assert (before, after, obj[text]) == (text, {text: [text]}, text)
    assert is_incomplete(packed) != (packed == orjson.dumps(sent))


@pytest.mark.parametrize("items", [b"", b',"items":null', b',"items":[]'])
def test_an_empty_page_has_no_items(items):
    metadata, found = parse_page(b'{"metadata":{"continue":"x"}%s}' % items)
    assert (metadata, list(found)) == ({"continue": "x"}, [])


@pytest.mark.parametrize("data", [b"[]", b"{}", b'{"metadata":1}', b'{"metadata":{},"items":[{'])
def test_what_is_no_page_is_refused(data):
    with pytest.raises(ValueError, match=r"no metadata|brackets"):
        parse_page(data)


@pytest.mark.parametrize("data", [b"", b"<html>", b"[" * 5000, b'{"a": "', b"][", b"{}}"])
def test_what_is_not_json_is_still_refused(data):
    with pytest.raises(ValueError, match=r"brackets|Expecting"):
        parse(data)


async def test_a_real_server_stores_such_objects_and_they_can_be_cleaned_up(sandbox, namespace):
    class Widget(Resource, api_version="deep.example.com/v1"):
        pass

    manager, heard = Manager("deep", connection=sandbox.connection, namespaces=[namespace]), []
    client = manager.client
    manager.watch(Widget, optional=True).subscribe(lambda e: heard.append((e.type, e.key)))
    async with manager.running():
        kind = await install(client, "deep.example.com")
        await client.create(make(kind, namespace, "good"))
        for depth in (300, 3000):
            name = f"deep-{depth}"
            deep = await client.create(make(kind, namespace, name, spec={"a": nested(depth)}))
            await eventually(lambda name=name: ("create", Key(namespace, name)) in heard)
            for live in (False, True):
                assert names(await client.list(kind, namespace=namespace, live=live)) == ["good"]
                with pytest.raises(DecodeError):
                    await client.get(Widget, name, namespace=namespace, live=live)
            assert await client.delete(deep)
            assert await client.find(kind, name, namespace=namespace) is None
