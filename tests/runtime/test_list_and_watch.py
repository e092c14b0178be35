"""How an informer lists, watches and recovers, against a scripted server on virtual time."""

from itertools import pairwise

import anyio
import pytest
from structlog.testing import capture_logs

from controller import Selector
from controller._cache import CacheScope
from controller.errors import StartupError, TransportError, UnknownKind, _from_response
from tests.runtime.scripted_api import THING, Rig, bookmark, line, page, refusal, status, thing

pytestmark = pytest.mark.virtual_time
FIRST_BACKOFF = 1.61  # seconds, at the most


def versions(server):
    return [call.params["resourceVersion"] for call in server.seen("watch")]


def gaps(calls):
    return [later.time - earlier.time for earlier, later in pairwise(calls)]


async def fail(server, how, failure):
    """End the watch with a Status: as an event, or as the answer to the next request."""
    if how == "event":
        await server.send(line("ERROR", failure))
    else:
        server.watch_refusals.append(
            refusal(failure["code"], failure["reason"], **failure["details"])
        )
        await server.send(bookmark(10), None)


both_ways = pytest.mark.parametrize("how", ["event", "http"])


async def test_the_watch_starts_from_the_version_of_the_list_and_not_of_an_item():
    async with Rig(thing("a", 3), version=10).running() as server:
        [listing], [watch] = server.seen("list"), server.seen("watch")
    assert listing.params == {"limit": "500"}
    assert 300 <= int(watch.params.pop("timeoutSeconds")) < 600
    assert watch.params == {"watch": "true", "resourceVersion": "10", "allowWatchBookmarks": "true"}


async def test_paging_goes_past_an_empty_page_with_the_same_selectors():
    rig = Rig(labels=Selector.of("app=x"), fields="metadata.name!=z")
    bare = {"metadata": thing("b", 2)["metadata"]}
    empty = page(9, more="two") | {"items": None}
    rig.server.will_list(page(9, thing("a", 1), more="one"), empty, page(9, bare))
    async with rig.running() as server:
        assert await rig.find("b") == thing("b", 2)  # with its kind filled in
    selectors = {"labelSelector": "app=x", "fieldSelector": "metadata.name!=z"}
    assert [call.params for call in server.seen("list")] == [
        {**selectors, "limit": "500", **more}
        for more in ({}, {"continue": "one"}, {"continue": "two"})
    ]
    assert server.seen("watch")[0].params.items() >= selectors.items()
    assert rig.stored() == ["a", "b"]


async def test_a_bookmark_moves_the_resume_version_and_reaches_no_handler():
    rig = Rig()
    async with rig.running() as server:
        await server.send(bookmark(77), None)
    assert versions(server) == ["10", "77"]
    assert rig.heard() == []


async def test_events_may_be_split_across_chunks_anywhere():
    rig = Rig()
    data = line("ADDED", thing("a", 11, text="é\n")) + b"\n" + line("ADDED", thing("b", 12))
    async with rig.running() as server:
        await server.send(*(data[at : at + 7] for at in range(0, len(data), 7)))
        assert (await rig.find("a"))["text"] == "é\n"
    assert rig.heard() == [("create", "a"), ("create", "b")]


async def test_backoff_doubles_to_30_seconds_with_jitter_and_never_gives_up():
    rig = Rig()
    rig.server.will_list(*[refusal(500) for _ in range(20)], page(5, thing("a", 1)))
    async with rig.running() as server:
        await rig.cache.wait_synced(1500)
    stretch = [gap / min(0.8 * 2**n, 30) for n, gap in enumerate(gaps(server.seen("list")))]
    assert len(stretch) == 20
    assert 0.999 <= min(stretch) < max(stretch) - 0.1 < max(stretch) <= 2.001
    assert rig.stored() == ["a"]


@pytest.mark.parametrize(("calm", "least", "most"), [(1, 12.8, 25.6), (125, 0.8, 1.6)])
async def test_backoff_starts_over_only_after_two_calm_minutes(calm, least, most):
    rig = Rig()
    rig.server.will_list(*[refusal(500) for _ in range(4)], page(5))
    async with rig.running(idle=200) as server:
        await rig.cache.wait_synced(60)
        await anyio.sleep(calm)
        broken = anyio.current_time()
        await server.send(TransportError("reset"))
        await anyio.sleep(30)
    assert least - 0.01 <= server.seen("watch")[1].time - broken <= most + 0.01


async def test_a_stream_that_ends_cleanly_is_resumed_at_once_with_no_list():
    async with Rig().running() as server:
        await server.send(line("ADDED", thing("a", 11)), None)
        await anyio.sleep(2)
        await server.send(None)
    assert versions(server) == ["10", "11", "11"]
    assert len(server.seen("list")) == 1


async def test_a_stream_that_ends_within_a_second_with_no_events_backs_off():
    async with Rig().running() as server:
        await server.send(None)
        await anyio.sleep(FIRST_BACKOFF)
    [gap] = gaps(server.seen("watch"))
    assert gap >= 0.8


@pytest.mark.parametrize("ending", [None, TransportError("reset")], ids=["eof", "reset"])
async def test_a_cut_in_mid_line_drops_the_part_backs_off_and_resumes(ending):
    rig = Rig()
    async with rig.running(idle=200) as server:
        await anyio.sleep(150)
        await server.send(bookmark(10))
        await anyio.sleep(100)  # even a long-lived watch, or all would return in one stampede
        await server.send(line("ADDED", thing("a", 11)), line("ADDED", thing("b", 12))[:-9], ending)
        assert versions(server) == ["10"]
        await anyio.sleep(FIRST_BACKOFF)
        await server.send(line("ADDED", thing("c", 13)))
    assert versions(server) == ["10", "11"]
    assert len(server.seen("list")) == 1
    assert rig.stored() == ["a", "c"]


async def test_the_backoff_does_not_grow_while_each_watch_brings_news():
    async with Rig().running() as server:
        for version in range(11, 17):
            await server.send(line("ADDED", thing("a", version)), TransportError("reset"))
            await anyio.sleep(FIRST_BACKOFF)
    assert len(server.seen("watch")) == 7


async def test_a_refused_connection_backs_off_and_resumes_from_the_same_version():
    rig = Rig()
    rig.server.watch_refusals.append(TransportError("refused"))
    async with rig.running() as server:
        assert "refused" in str(rig.informer.problem)
        await anyio.sleep(FIRST_BACKOFF)
        assert rig.informer.problem is None
    assert versions(server) == ["10", "10"]
    assert len(server.seen("list")) == 1


@both_ways
@pytest.mark.parametrize("reason", ["Expired", "Gone"])
async def test_a_410_relists_at_once_and_is_logged_as_routine(how, reason):
    with capture_logs() as logs:
        async with Rig().running() as server:
            await anyio.sleep(5)
            server.will_list(page(50))
            await fail(server, how, status(410, reason))
    assert versions(server)[-1] == "50"
    assert {entry["log_level"] for entry in logs} == {"debug"}


async def test_a_server_that_always_says_410_does_not_make_us_spin():
    rig = Rig()
    rig.server.watch_refusals.extend(refusal(410) for _ in range(100))
    async with rig.running() as server:
        await anyio.sleep(10)
    assert 3 <= len(server.seen("list")) <= 4


async def test_a_410_on_a_continue_token_discards_the_pages_and_lists_without_limit():
    rig = Rig()
    rig.server.will_list(page(5, thing("a", 1), more="old"), refusal(410), page(9, thing("b", 8)))
    async with rig.running() as server:
        assert server.seen("list")[-1].params == {}
    assert rig.heard() == [("create", "b")]
    assert versions(server) == ["9"]


@both_ways
async def test_a_504_for_a_too_large_version_relists_without_a_version(how):
    async with Rig().running() as server:
        await anyio.sleep(2)
        server.will_list(page(4))
        await fail(server, how, status(504, causes=[{"reason": "ResourceVersionTooLarge"}]))
        await anyio.sleep(FIRST_BACKOFF)
    assert [call.params for call in server.seen("list")] == [{"limit": "500"}] * 2
    assert versions(server)[-1] == "4"


@pytest.mark.parametrize("how", ["event", "http", "plain text"])
async def test_a_429_waits_at_least_retry_after_and_keeps_the_version(how):
    async with Rig().running() as server:
        await anyio.sleep(2)
        if how == "plain text":
            server.watch_refusals.append(_from_response(429, b"Too many requests", 20.0))
            await server.send(None)
        else:
            await fail(server, how, status(429, retryAfterSeconds=20))
        before = len(versions(server))
        await anyio.sleep(19.9)
        assert len(versions(server)) == before
        await anyio.sleep(1)
    assert versions(server) == ["10"] * (before + 1)
    assert len(server.seen("list")) == 1


@pytest.mark.parametrize(
    "failure",
    [
        *(line("ERROR", status(500)), refusal(503), refusal(403), refusal(401)),
        *(b"<html>\n", b"[]\n", line("ODD", thing("a", 11)), line("ADDED", {})),
    ],
    ids=["ERROR", "5xx", "403", "401", "not JSON", "no event", "odd type", "no metadata"],
)
async def test_any_other_error_is_logged_and_relists_while_the_store_keeps_serving(failure):
    with capture_logs() as logs:
        rig = Rig(thing("a", 1))
        async with rig.running() as server:
            server.will_list(page(20, thing("b", 15)))
            await server.send(failure)
            assert rig.informer.problem
            assert await rig.find("a")
            await anyio.sleep(FIRST_BACKOFF)
    assert rig.stored() == ["b"]
    assert [entry["log_level"] for entry in logs] == ["warning"]


async def test_silence_reopens_the_watch_from_the_same_version_with_no_backoff():
    rig = Rig()
    async with rig.running() as server:
        await anyio.sleep(90 * 5 + 1)
        assert rig.informer.problem is None
    assert gaps(server.seen("watch")) == pytest.approx([90] * 5, abs=0.01)
    assert set(versions(server)) == {"10"}
    assert len(server.seen("list")) == 1


async def test_a_watch_that_outlives_its_timeout_is_closed_five_seconds_later():
    async with Rig().running(idle=1000) as server:
        await anyio.sleep(605 * 6)
    watches = server.seen("watch")
    timeouts = [int(call.params["timeoutSeconds"]) for call in watches[:-1]]
    assert gaps(watches) == pytest.approx([seconds + 5 for seconds in timeouts], abs=0.01)
    assert len(set(timeouts)) > 1


async def test_an_absent_crd_is_sought_every_ten_seconds_and_named_when_the_start_fails():
    rig = Rig()
    rig.server.installed = False
    async with rig.running() as server:
        with pytest.raises(StartupError, match=r"120 s.*Thing \(example.com/v1\).*install its CRD"):
            await rig.cache.wait_synced(120)
    assert gaps(server.seen("discover"))[:11] == pytest.approx([10] * 11, abs=0.01)


async def test_informers_of_an_absent_group_share_one_poll_until_it_appears():
    rig = Rig(thing("a", 1), optional=True)
    rig.cache.informer(THING, CacheScope(metadata_only=True), optional=True)
    rig.server.installed, rig.server.groups = False, {"groups": [{"name": "apps"}]}
    async with rig.running() as server:
        server.calls.clear()
        await anyio.sleep(60)
        assert [call.verb for call in server.calls] == ["groups"] * 6
        server.installed, server.groups = True, {"groups": [{"name": "example.com"}]}
        await anyio.sleep(10)
        assert [informer.problem for informer in rig.cache] == [None, None]


@pytest.mark.parametrize("code", [403, 404, 500])
async def test_a_crd_is_found_on_a_server_that_will_not_list_its_groups(code):
    rig = Rig(thing("a", 1), optional=True)
    rig.server.installed, rig.server.groups = False, refusal(code)
    async with rig.running() as server:
        await anyio.sleep(60)
        server.installed = True
        await anyio.sleep(10)
    assert rig.heard() == [("create", "a")]


async def test_an_optional_watch_does_not_block_sync_and_starts_when_its_crd_appears():
    rig = Rig(thing("a", 1), optional=True)
    rig.server.installed = False
    async with rig.running() as server:
        assert rig.cache.synced
        await anyio.sleep(3600)
        server.installed = True
        await anyio.sleep(10)
    assert rig.heard() == [("create", "a")]


async def test_a_removed_crd_degrades_the_informer_until_it_is_reinstalled():
    rig = Rig(thing("a", 1))
    async with rig.running() as server:
        server.installed = False
        server.will_list(refusal(404))
        await server.send(refusal(404))
        await anyio.sleep(600)
        assert isinstance(rig.informer.problem, UnknownKind)
        with pytest.raises(UnknownKind):
            await rig.find("a")
        server.installed = True
        server.will_list(page(3, thing("b", 2)))
        await anyio.sleep(10)
        assert rig.informer.problem is None
    assert rig.heard() == [("create", "a"), ("delete", "a"), ("create", "b")]


async def test_a_relist_tells_of_every_key_and_synthesizes_the_missed_deletes():
    rig = Rig(thing("lost", 1, size=7), thing("same", 2), thing("changed", 3))
    async with rig.running() as server:
        assert [event.replayed for event in rig.events] == [True] * 3
        rig.events.clear()
        server.will_list(page(30, thing("same", 2), thing("changed", 21), thing("new", 22)))
        await server.send(line("ERROR", status(410)))
        await anyio.sleep(FIRST_BACKOFF)
    assert [(e.type, e.key.name, e.replayed, e.final_state_unknown) for e in rig.events] == [
        ("delete", "lost", False, True),
        ("update", "same", True, False),
        ("update", "changed", False, False),
        ("create", "new", False, False),
    ]
    assert rig.events[0].old["size"] == 7


@pytest.mark.parametrize("failure", [refusal(500), b"<html>", {"items": []}])
async def test_a_relist_that_fails_halfway_changes_nothing(failure):
    rig = Rig(thing("a", 1))
    async with rig.running() as server:
        server.will_list(page(30, thing("b", 21), more="next"), failure)
        await server.send(line("ERROR", status(410)))
        await anyio.sleep(10)
        assert rig.informer.problem
    assert rig.stored() == ["a"]
    assert rig.heard() == [("create", "a")]


async def test_a_new_uid_under_a_known_name_is_a_delete_and_then_a_create():
    rig = Rig(thing("a", 1, uid="first"))
    async with rig.running() as server:
        server.will_list(page(30, thing("a", 21, uid="second")))
        await server.send(line("ERROR", status(410)))
        await anyio.sleep(FIRST_BACKOFF)
    told = [(event.type, event.states[0]["metadata"]["uid"]) for event in rig.events[1:]]
    assert told == [("delete", "first"), ("create", "second")]


async def test_a_resync_replays_the_store_about_every_ten_hours_with_no_list():
    rig = Rig(thing("a", 1))
    async with rig.running(idle=1000) as server:
        rig.events.clear()
        await anyio.sleep(9 * 3600 - 1)
        assert rig.events == []
        await anyio.sleep(2 * 3600 + 2)
    [event] = rig.events
    assert event.replayed
    assert event.old == event.new == thing("a", 1)
    assert len(server.seen("list")) == 1
