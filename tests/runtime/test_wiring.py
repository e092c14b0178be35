"""Which keys an event enqueues, and in which order."""

import gc

import anyio
import pytest

from controller import Controller, Event, Key, Owns, Result, Watch, predicates
from tests.runtime import stage as staging
from tests.runtime.stage import (
    ABSENT,
    PART,
    WIDGET,
    ZONE,
    A,
    B,
    Calls,
    await_cancelled_future,
    counted,
    managing,
)

stage, logged = staging.stage, staging.logged
pytestmark = pytest.mark.virtual_time


def ref(name, kind="Widget", api_version="test.dev/v1", controller=True):
    return {"apiVersion": api_version, "kind": kind, "name": name, "controller": controller}


def target(part):
    return [Key("ns", part["spec"]["for"])]


async def slow_target(part):
    await anyio.sleep(0.1)
    return target(part)


def lazy_target(part):
    yield from target(part)


async def test_an_object_runs_on_create_and_update_but_not_once_it_is_gone(stage):
    manager = managing(Controller(WIDGET, calls := Calls()))
    async with manager.running():
        for _ in range(2):
            stage.put(WIDGET, "a")
            assert await calls.take() == [A]
        stage.delete(WIDGET, "a")
        assert await calls.take() == []
    assert counted(manager, "reconcile", result="success") == 3


@pytest.mark.parametrize(
    ("owns", "references", "expected"),
    [
        (PART, [ref("a"), ref("b", controller=False)], [A]),
        (Owns(PART, every_owner=True), [ref("a"), ref("b", controller=False)], [A, B]),
        (PART, [ref("a", api_version="test.dev/v2")], [A]),
        (PART, [ref("a", api_version="other.dev/v1")], []),
        (PART, [ref("a", kind="Zone")], []),
        (Owns(PART, when=[lambda event: False]), [ref("a")], []),
        (PART, None, []),
    ],
)
async def test_a_child_runs_owners_of_the_right_group_and_kind(stage, owns, references, expected):
    stage.put(WIDGET, "a")
    stage.put(WIDGET, "b")
    async with managing(Controller(WIDGET, calls := Calls(), owns=[owns])).running():
        await calls.take()
        stage.put(PART, "p", ownerReferences=references)
        assert await calls.take() == expected
        stage.delete(PART, "p")
        assert await calls.take() == expected


async def test_a_child_that_changes_hands_runs_both_owners(stage):
    stage.put(WIDGET, "a")
    stage.put(WIDGET, "b")
    stage.put(PART, "p", ownerReferences=[ref("a")])
    async with managing(Controller(WIDGET, calls := Calls(), owns=[PART])).running():
        await calls.take()
        stage.put(PART, "p", ownerReferences=[ref("b")])
        assert await calls.take() == [A, B]


async def test_a_cluster_scoped_owner_has_one_key_even_if_its_child_is_listed_first(stage):
    stage.delays["zones"] = 5
    stage.put(ZONE, "z")
    stage.put(PART, "p", ownerReferences=[ref("z", "Zone")])
    async with managing(Controller(ZONE, calls := Calls(), owns=[PART], workers=2)).running():
        assert set(await calls.take()) == {Key("", "z")}
        stage.delete(PART, "p")
        assert await calls.take() == [Key("", "z")]


async def test_the_child_of_an_absent_optional_kind_causes_no_errors(stage):
    stage.put(PART, "p", ownerReferences=[ref("a", "Absent", "absent.dev/v1")])
    manager = managing(Controller(ABSENT, Calls(), owns=[PART], name="widget", optional=True))
    async with manager.running():
        await anyio.sleep(100)
    assert counted(manager, "reconcile_errors") == 0


@pytest.mark.parametrize("map", [target, slow_target, lazy_target])
async def test_a_map_function_sees_old_and_new_and_the_union_runs_once(stage, map):
    calls = Calls()
    async with managing(Controller.for_keys("keys", calls, watches=[Watch(PART, map)])).running():
        for name, expected in [("a", [A]), ("a", [A]), ("b", [A, B])]:
            stage.put(PART, "p", spec={"for": name})
            assert await calls.take() == expected
        stage.delete(PART, "p")
        assert await calls.take() == [B]


@pytest.mark.parametrize("map", [target, slow_target, lazy_target])
async def test_a_failure_to_map_the_old_object_does_not_hide_the_new(stage, logged, map):
    stage.put(PART, "p")
    calls = Calls()
    async with managing(Controller.for_keys("keys", calls, watches=[Watch(PART, map)])).running():
        stage.put(PART, "p", spec={"for": "a"})
        assert await calls.take() == [A]
    assert [e["object"] for e in logged if e["event"] == "map function failed"] == ["ns/p"] * 2


@pytest.mark.parametrize("map", [Key.of, lambda _: ["a"], lambda _: None, await_cancelled_future])
async def test_a_broken_map_function_is_logged_and_harms_nothing(stage, logged, map):
    async with managing(Controller(WIDGET, calls := Calls(), watches=[Watch(PART, map)])).running():
        stage.put(PART, "p")
        assert await calls.take() == []
        stage.put(WIDGET, "a")
        assert await calls.take() == [A]
    assert [e["event"] for e in logged if e["log_level"] == "error"] == ["map function failed"]


async def test_workers_wait_for_an_async_map_of_the_first_list_which_may_read(stage):
    async def every_widget(part):
        await anyio.sleep(5)
        return map(Key.of, await manager.client.list(WIDGET))

    stage.put(WIDGET, "a")
    stage.put(PART, "p")
    manager = managing(Controller(WIDGET, calls := Calls(), watches=[Watch(PART, every_widget)]))
    async with manager.running():
        assert await calls.take() == []
        await anyio.sleep(10)
        assert await calls.take() == [A]


async def test_a_hung_map_function_does_not_hold_up_the_shutdown(stage, recwarn):
    async def hang(part):
        await anyio.sleep_forever()

    stage.put(PART, "p")
    stage.put(PART, "q")
    async with managing(Controller(WIDGET, Calls(), watches=[Watch(PART, hang)])).running():
        await anyio.sleep(1)
        stopped = anyio.current_time()
    assert anyio.current_time() == stopped
    gc.collect()
    assert not [w for w in recwarn if "hang" in str(w.message)]


@pytest.mark.parametrize("source", ["object", "owner", "map", "async map"])
@pytest.mark.parametrize("replay", ["first list", "resync"])
async def test_news_overtakes_replayed_events(stage, source, replay):
    def touch(name):
        if source == "object":
            stage.put(WIDGET, name)
        else:
            stage.put(PART, name, spec={"for": name}, ownerReferences=[ref(name)])

    async def reconcile(widget, ctx):
        order.append(ctx.key.name)
        if len(order) == 1 + skipped:
            touch("c")
            await anyio.sleep(1)

    order, skipped = [], 3 if replay == "resync" else 0
    for name in "abc":
        stage.put(WIDGET, name)
        touch(name)
    wiring = {
        "object": {},
        "owner": {"owns": [PART]},
        "map": {"watches": [Watch(PART, target)]},
        "async map": {"watches": [Watch(PART, slow_target)]},
    }[source]
    when = [] if source == "object" else [lambda event: False]
    async with managing(Controller(WIDGET, reconcile, when=when, **wiring)).running():
        await anyio.sleep(11.5 * 3600 if skipped else 10)
    assert order[skipped : skipped + 3] == ["a", "c", "b"]


async def test_every_predicate_must_pass_but_requeues_and_the_cache_bypass_them(stage):
    when = [predicates.generation_changed, predicates.has_labels("on")]
    manager = managing(Controller(WIDGET, calls := Calls(Result(0.5)), when=when))
    async with manager.running():
        stage.put(WIDGET, "a", generation=1)
        stage.put(WIDGET, "a", generation=1, labels={"on": ""})
        assert await calls.take() == []
        assert await manager.client.find(WIDGET, "a", namespace="ns")
        stage.put(WIDGET, "a", generation=2, labels={"on": ""})
        assert await calls.take() == [A, A]


async def test_keys_from_outside_obey_delay_and_priority(stage):
    controller = Controller.for_keys("keys", calls := Calls())
    with pytest.raises(RuntimeError, match="to a manager first"):
        controller.enqueue(A)
    manager = managing(controller)
    controller.enqueue(late := Key("", "late"), after=7)
    controller.enqueue(A)
    controller.enqueue(B, priority=1)
    with pytest.raises(TypeError, match="takes Key"):
        controller.enqueue("a")
    async with manager.running():
        await anyio.sleep(10)
    assert (calls.keys, calls.gaps) == ([B, A, late], [0, 7])


def change(old, new):
    return Event(A, *(None if m is None else {"metadata": m} for m in (old, new)))


@pytest.mark.parametrize(
    ("predicate", "field", "one", "other"),
    [
        (predicates.generation_changed, "generation", 1, 2),
        (predicates.resource_version_changed, "resourceVersion", "1", "2"),
        (predicates.labels_changed, "labels", {}, {"a": "b"}),
        (predicates.annotations_changed, "annotations", {"a": "b"}, {"a": "c"}),
    ],
)
def test_change_predicates_judge_only_updates_of_their_field(predicate, field, one, other):
    assert predicate(change({field: one}, {field: other}))
    assert not predicate(change({field: one}, {field: one, "finalizers": ["x"]}))
    assert not predicate(change({}, {}))
    assert predicate(change(None, {}))
    assert predicate(change({}, None))


def test_a_label_predicate_notices_gaining_and_losing_the_label():
    predicate, labelled = predicates.has_labels({"a": "b"}), {"labels": {"a": "b"}}
    assert predicate(change({}, labelled))
    assert predicate(change(labelled, {}))
    assert predicate(change(labelled, None))
    assert not predicate(change({}, {"labels": {"a": "c"}}))


@pytest.mark.parametrize("p", [True, False])
@pytest.mark.parametrize("q", [True, False])
def test_combinators_are_and_or_and_not(p, q):
    event, both = change(None, {}), (lambda _: p, lambda _: q)
    assert predicates.all_of(*both)(event) == (p and q)
    assert predicates.any_of(*both)(event) == (p or q)
    assert predicates.not_(both[0])(event) == (not p)
