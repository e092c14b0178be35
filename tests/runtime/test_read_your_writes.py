"""A cached read is never older than our own writes. Here the watch moves only when told to."""

import asyncio

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller import Selector
from controller._cache.barrier import WATCH_LAG_LIMIT_S, reached
from controller.errors import Conflict, NotFound, TransportError
from tests.runtime.scripted_api import (
    THING,
    Rig,
    bookmark,
    line,
    page,
    refusal,
    settle,
    status,
    thing,
)
from tests.runtime.widgets import marked_partial

pytestmark = pytest.mark.virtual_time
MINE = {"labels": {"mine": "yes"}}
HELD = {"deletionTimestamp": "2030-01-01T00:00:00Z", "finalizers": ["example.com/hold"]}


async def write(rig, answer):
    rig.server.answers.append(answer)
    return await rig.client.patch(thing("a", 1), {})


async def delete(rig, obj, answer=None):
    rig.server.answers.append(answer or status(200, uid=obj["metadata"]["uid"]))
    return await rig.client.delete(obj)


async def blocked(read):
    task = asyncio.ensure_future(read)
    await anyio.sleep(WATCH_LAG_LIMIT_S / 4)
    assert not task.done()
    return task


async def at_once(read):
    with anyio.fail_after(WATCH_LAG_LIMIT_S / 10):
        return await read


def absent(name="a"):
    return refusal(404, "NotFound", name=name)


async def test_a_get_waits_for_the_event_and_the_answer_never_enters_the_store():
    rig = Rig(thing("a", 1), thing("b", 2))
    async with rig.running() as server:
        await write(rig, thing("a", 12, size=2))
        read = await blocked(rig.find("a"))
        assert thing("a", 1) in rig.informer.peek()
        assert await at_once(rig.find("b"))
        await server.send(line("MODIFIED", thing("a", 11, size=1)))
        assert not read.done()
        await server.send(line("MODIFIED", thing("a", 12, size=2)))
        assert (await at_once(read))["size"] == 2


async def test_a_list_waits_for_writes_to_its_own_namespace_only():
    rig = Rig()
    async with rig.running() as server:
        await write(rig, thing("a", 11))
        assert await at_once(rig.client.list(THING, namespace="other")) == []
        read = await blocked(rig.client.list(THING))
        await server.send(line("ADDED", thing("a", 11)))
        assert await at_once(read) == [thing("a", 11)]


async def test_a_bookmark_releases_a_read():
    rig = Rig()
    async with rig.running() as server:
        await write(rig, thing("a", 11))
        read = await blocked(rig.find("a"))
        await server.send(bookmark(100))
        assert await at_once(read) is None


async def test_a_relist_releases_a_read():
    rig = Rig()
    async with rig.running() as server:
        await anyio.sleep(2)
        await write(rig, thing("a", 11))
        read = await blocked(rig.find("a"))
        server.will_list(page(20, thing("a", 15)))
        await server.send(line("ERROR", status(410)))
        assert await at_once(read) == thing("a", 15)


async def test_with_a_stalled_watch_a_read_goes_live_and_waits_only_once():
    rig = Rig(thing("a", 1), transform=lambda obj: obj | {"seen": True})
    async with rig.running() as server:
        await write(rig, thing("a", 11))
        server.answers.extend([thing("a", 11), thing("a", 12)])
        started = anyio.current_time()
        assert await rig.find("a") == marked_partial(thing("a", 11, seen=True))
        assert anyio.current_time() - started == pytest.approx(WATCH_LAG_LIMIT_S, abs=0.01)
        assert await at_once(rig.find("a")) == marked_partial(thing("a", 12, seen=True))


async def test_with_a_stalled_watch_an_indexed_list_fetches_only_the_late_keys():
    rig = Rig(thing("a", 1, size=1), thing("b", 2, size=1))
    rig.informer.add_index("size", lambda obj: [str(obj["size"])])
    async with rig.running() as server:
        await write(rig, thing("a", 11, size=2))
        server.answers.extend([thing("a", 11, size=2)] * 2)
        assert await rig.client.list(THING, index=("size", "1")) == [thing("b", 2, size=1)]
        assert await rig.client.list(THING, index=("size", "2")) == [thing("a", 11, size=2)]
    assert len(server.seen("list")) == 1


async def test_a_proxys_404_is_not_taken_for_absence():
    rig = Rig(thing("a", 1, metadata=HELD))
    async with rig.running() as server:
        await write(rig, thing("a", 11))
        server.answers.extend(refusal(404) for _ in range(3))
        with pytest.raises(NotFound):
            await rig.find("a")
        with pytest.raises(NotFound):
            await rig.client.delete(thing("a", 1), missing_ok=True)
        with pytest.raises(NotFound):
            await rig.client.remove_finalizer(thing("a", 1, metadata=HELD), "example.com/hold")


async def test_a_no_op_write_and_a_dry_run_hold_up_nothing():
    rig = Rig(thing("a", 1))
    async with rig.running() as server:
        await write(rig, thing("a", 1))
        server.answers.append(thing("a", 99))
        await rig.client.apply(thing("a", 1), dry_run=True)
        assert await at_once(rig.find("a")) == thing("a", 1)


async def test_a_write_outside_the_selector_holds_up_nothing():
    rig = Rig(labels=Selector.of("mine"))
    async with rig.running():
        await write(rig, thing("a", 11))
        assert await at_once(rig.find("a")) is None


async def test_a_write_that_leaves_the_selector_waits_for_the_removal():
    rig = Rig(thing("a", 1, metadata=MINE), labels=Selector.of("mine"))
    async with rig.running() as server:
        await write(rig, thing("a", 11))
        read = await blocked(rig.find("a"))
        await server.send(line("DELETED", thing("a", 11, metadata=MINE)))
        assert await at_once(read) is None


async def test_a_write_to_an_unwatched_namespace_cannot_break_an_informer_that_starts_later():
    rig = Rig(thing("b", 1), optional=True)
    rig.server.installed = False
    async with rig.running(namespaces=["ns"]) as server:
        server.installed = True
        server.answers.append(thing("a", 11, namespace="other"))
        await rig.client.create(thing("a", "", namespace="other"))
        await settle()
        assert rig.informer.problem is None
        assert await at_once(rig.client.list(THING)) == [thing("b", 1)]


async def test_a_delete_waits_for_the_removal_of_that_uid():
    rig = Rig(thing("a", 1))
    async with rig.running() as server:
        assert await delete(rig, thing("a", 1))
        read = await blocked(rig.find("a"))
        await server.send(line("DELETED", thing("a", 11)))
        assert await at_once(read) is None


async def test_a_deleted_object_does_not_come_back_when_its_creation_arrives_late():
    rig = Rig()
    async with rig.running() as server:
        await delete(rig, thing("a", 11))  # someone else's, read live
        assert await at_once(rig.find("a")) is None
        await server.send(line("ADDED", thing("a", 11)))
        read = await blocked(rig.find("a"))
        await server.send(line("DELETED", thing("a", 12)))
        assert await at_once(read) is None


async def test_the_forerunner_of_a_deleted_object_is_not_served():
    rig = Rig(thing("a", 1, uid="first"))
    async with rig.running() as server:
        await delete(rig, thing("a", 12, uid="second"))
        server.answers.append(absent())
        assert await rig.find("a") is None


async def test_a_delete_held_by_a_finalizer_waits_for_the_deletion_timestamp():
    rig = Rig(thing("a", 1))
    async with rig.running() as server:
        assert not await delete(rig, thing("a", 1), thing("a", 11, metadata=HELD))
        read = await blocked(rig.find("a"))
        await server.send(line("MODIFIED", thing("a", 11, metadata=HELD)))
        assert await at_once(read) == thing("a", 11, metadata=HELD)


async def test_removing_the_last_finalizer_waits_for_the_removal():
    rig = Rig(thing("a", 1, metadata=HELD))
    async with rig.running() as server:
        await write(rig, thing("a", 1, metadata=HELD | {"finalizers": []}))  # no new version
        read = await blocked(rig.find("a"))
        await server.send(line("DELETED", thing("a", 11, metadata=HELD)))
        assert await at_once(read) is None


async def test_a_reply_without_a_version_makes_the_next_read_live():
    rig = Rig(thing("a", 1))
    async with rig.running() as server:
        server.answers.extend([status(201), absent()])
        await rig.client.create_subresource(thing("a", 1), "eviction", {})
        assert await at_once(rig.find("a")) is None


@pytest.mark.parametrize("outcome", [TransportError("reset"), b"<html>", refusal(409)])
async def test_an_unclear_or_conflicting_write_makes_reads_live_until_the_watch_agrees(outcome):
    rig = Rig(thing("a", 1))
    async with rig.running() as server:
        with pytest.raises((TransportError, Conflict)):
            await write(rig, outcome)
        server.answers.append(thing("a", 11))
        assert await at_once(rig.find("a")) == thing("a", 11)
        await server.send(line("MODIFIED", thing("a", 11)))
        assert await at_once(rig.find("a")) == thing("a", 11)
    assert len(server.seen("get")) == 1


async def test_a_slow_live_read_does_not_erase_a_write_that_overtook_it():
    rig = Rig(thing("a", 1))

    async def overtaken():
        with pytest.raises(TransportError):
            await write(rig, TransportError("reset"))
        return thing("a", 1)

    async with rig.running() as server:
        with pytest.raises(Conflict):
            await write(rig, refusal(409))
        server.answers.append(overtaken)
        await rig.find("a")
        server.answers.append(thing("a", 11))
        assert await rig.find("a") == thing("a", 11)


async def test_versions_that_cannot_be_ordered_are_matched_exactly_or_read_live():
    rig = Rig(thing("a", "x"), version="x")
    async with rig.running() as server:
        await write(rig, thing("a", "m"))
        read = await blocked(rig.find("a"))
        await server.send(bookmark("z"))
        assert not read.done()
        await server.send(line("MODIFIED", thing("a", "m")))
        assert await at_once(read) == thing("a", "m")

        await write(rig, thing("a", "skipped"))
        await server.send(line("MODIFIED", thing("a", "later")))
        server.answers.append(thing("a", "later"))
        assert [await rig.find("a"), await rig.find("a")] == [thing("a", "later")] * 2
    assert len(server.seen("get")) == 1


async def test_writes_to_keys_that_are_never_read_are_not_remembered_for_good():
    rig = Rig()
    async with rig.running() as server:
        with pytest.raises(Conflict):
            await write(rig, refusal(409))
        await delete(rig, thing("b", ""))
        await anyio.sleep(310)
        await server.send(bookmark(11))
        assert rig.informer.barrier.pending(None) == []


@given(st.integers(1, 10**30), st.integers(1, 10**30))
def test_decimal_versions_of_any_length_are_ordered_as_numbers(seen, wanted):
    assert reached(str(seen), str(wanted)) == (seen >= wanted)


@pytest.mark.parametrize("odd", ["", "0", "011", "1a", "\N{ARABIC-INDIC DIGIT NINE}"])
def test_other_versions_are_only_ever_equal(odd):
    assert reached(odd, odd)
    assert not reached(odd, "1")
    assert not reached("99999", odd)
