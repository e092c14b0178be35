import asyncio
import gc
import weakref
from dataclasses import dataclass
from itertools import count

import looptime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, generate_latest

from controller._reconcile.queue import LOW_PRIORITY, QueueMetrics, WorkQueue

pytestmark = pytest.mark.virtual_time


def now():
    return asyncio.get_running_loop().time()


async def drain(queue):
    return [await queue.get() for _ in range(len(queue))]


async def waiting(queue):
    task = asyncio.create_task(queue.get())
    await asyncio.sleep(0)
    return task


async def test_keys_come_out_once_each_by_priority_then_arrival():
    queue = WorkQueue("test")
    queue.add("listed", priority=LOW_PRIORITY)
    for key in "abab":
        queue.add(key)
    queue.add("urgent", priority=1)
    assert await drain(queue) == [("urgent", 1), ("a", 0), ("b", 0), ("listed", LOW_PRIORITY)]


async def test_a_key_added_while_held_runs_once_more_and_blocks_no_other():
    queue = WorkQueue("test")
    queue.add("a")
    await queue.get()
    for key in "aaab":
        queue.add(key)
    assert await drain(queue) == [("b", 0)]
    queue.done("a")
    assert await drain(queue) == [("a", 0)]
    queue.done("a")
    assert len(queue) == 0


async def test_a_run_that_begins_anew_serves_the_adds_before_that_and_not_those_after():
    queue = WorkQueue("test")
    for key in "ab":
        queue.add(key)
        await queue.get()
        queue.add(key, priority=3)
        assert queue.absorb_parked(key, 0) == 3
    queue.add("b")
    for key in "ab":
        queue.done(key)
    assert await drain(queue) == [("b", 0)]


async def test_an_event_replaces_a_delay_for_good():
    queue = WorkQueue("test")
    queue.add("a", after=10)
    queue.add("a")
    assert await drain(queue) == [("a", 0)]
    queue.done("a")
    await asyncio.sleep(20)
    assert len(queue) == 0


async def test_backoff_doubles_to_its_cap_and_only_forget_resets_it():
    queue = WorkQueue("test")

    async def fail():
        start = now()
        queue.add_with_backoff("a")
        await queue.get()
        queue.done("a")
        return now() - start

    delays = [await fail() for _ in range(20)]
    assert delays == pytest.approx([0.005 * 2**n for n in range(18)] + [1000, 1000])

    for _ in range(2000):  # 2.0 ** 2000 would overflow
        queue.add_with_backoff("a")
    queue.add("a")
    assert await drain(queue) == [("a", 0)]
    queue.done("a")
    assert await fail() == pytest.approx(1000)
    queue.forget("a")
    assert await fail() == pytest.approx(0.005)


@pytest.mark.parametrize("cancel_first", [True, False])
async def test_a_cancelled_get_leaves_its_key_to_the_next_worker(cancel_first):
    queue = WorkQueue("test")
    first, second = await waiting(queue), await waiting(queue)
    steps = [first.cancel, lambda: queue.add("a")]
    for step in steps if cancel_first else reversed(steps):
        step()
    assert await asyncio.wait_for(second, 1) == ("a", 0)
    assert first.cancelled()


async def test_a_woken_worker_waits_again_if_another_took_the_key():
    queue = WorkQueue("test")
    worker = await waiting(queue)
    queue.add("a")
    assert await queue.get() == ("a", 0)
    queue.add("b", after=1)
    assert await asyncio.wait_for(worker, 2) == ("b", 0)


async def test_shutdown_wakes_every_worker():
    queue = WorkQueue("test")
    workers = [await waiting(queue) for _ in range(3)]
    queue.shutdown()
    assert await asyncio.wait_for(asyncio.gather(*workers), 1) == [None] * 3


async def test_nothing_is_handed_out_after_shutdown():
    queue = WorkQueue("test")
    queue.add("held")
    await queue.get()
    queue.add("held")
    queue.add("ready")
    queue.add("delayed", after=1)
    queue.shutdown()
    queue.add("late")
    queue.done("held")
    await asyncio.sleep(2)
    assert await queue.get() is None


async def test_replaced_delays_leave_no_growing_garbage():
    class Key:
        pass

    queue, alive = WorkQueue("test"), weakref.WeakSet()
    queue.add("survivor", after=7200)
    for _ in range(5000):
        alive.add(key := Key())
        queue.add(key, after=3600)
        queue.add(key)
        await queue.get()
        queue.done(key)
    gc.collect()
    assert len(alive) < 100
    assert await queue.get() == ("survivor", 0)
    assert now() == 7200


@dataclass
class Pending:
    priority: int
    due: int | None  # None once the time has come
    place: int


class Reference:
    """The contract, by brute force."""

    def __init__(self):
        self.time, self.pending, self.held, self.places = 0, {}, [], count()

    def add(self, key, priority, after):
        due = self.time + after if after else None
        entry = self.pending.setdefault(key, Pending(priority, due, next(self.places)))
        if entry.due is not None and (due is None or due < entry.due):
            entry.due, entry.place = due, next(self.places)
        if priority > entry.priority:
            entry.priority = priority
            if entry.due is None:
                entry.place = next(self.places)

    def sleep(self, seconds):
        self.time += seconds
        over = [e for e in self.pending.values() if e.due is not None and e.due <= self.time]
        for entry in sorted(over, key=lambda e: (e.due, e.place)):
            entry.due, entry.place = None, next(self.places)

    def ready(self):
        entries = sorted(self.pending.items(), key=lambda kv: (-kv[1].priority, kv[1].place))
        return [(k, e.priority) for k, e in entries if e.due is None and k not in self.held]

    def get(self):
        key, priority = self.ready()[0]
        del self.pending[key]
        self.held.append(key)
        return key, priority

    def done(self, key):
        self.held.remove(key)
        if key in self.pending and self.pending[key].due is None:
            self.pending[key].place = next(self.places)


ADD = st.tuples(
    st.just("add"), st.sampled_from("abcd"), st.integers(-1, 1), st.sampled_from([0, 0, 1, 2, 5])
)
OTHER = st.tuples(st.sampled_from(["get", "done", "sleep"]), st.integers(1, 3))


@settings(max_examples=200)
@given(st.lists(ADD | OTHER, min_size=20, max_size=60))
def test_any_history_matches_the_reference_model(steps):
    async def check():
        queue, model = WorkQueue("test"), Reference()
        for step in [*steps, ("sleep", 5)]:
            match step:
                case "add", key, priority, after:
                    queue.add(key, priority=priority, after=after)
                    model.add(key, priority, after)
                case "get", _ if model.ready():
                    assert await queue.get() == model.get()
                case "done", index if model.held:
                    key = model.held[index % len(model.held)]
                    queue.done(key)
                    model.done(key)
                case "sleep", seconds:
                    await asyncio.sleep(seconds)
                    model.sleep(seconds)
            assert len(queue) == len(model.ready())
        assert await drain(queue) == model.ready()

    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=2)) as runner:
        runner.run(check())


async def test_metrics_describe_each_queue_at_scrape_time():
    registry = CollectorRegistry()
    metrics = QueueMetrics(registry)
    queue = WorkQueue("busy", metrics)
    WorkQueue("idle", metrics)

    def sample(metric, name="busy", **labels):
        labels |= {"name": name, "controller": name}
        return registry.get_sample_value(f"workqueue_{metric}", labels)

    for key in "aabc":
        queue.add(key)
    queue.add("low", priority=LOW_PRIORITY)
    queue.add("later", after=100)
    for _ in range(2):
        await asyncio.sleep(2)
        await queue.get()
    await asyncio.sleep(1)

    assert (sample("depth", priority="0"), sample("depth", priority="-100")) == (1, 1)
    assert (sample("adds_total"), sample("retries_total")) == (4, 1)
    assert sample("queue_duration_seconds_sum") == 2 + 4
    assert sample("unfinished_work_seconds") == 3 + 1
    assert sample("longest_running_processor_seconds") == 3
    queue.done("a")
    queue.done("b")
    buckets = [sample("work_duration_seconds_bucket", le=le) for le in ("0.1", "1.0", "+Inf")]
    assert buckets == [0, 1, 2]
    assert sample("unfinished_work_seconds") == 0
    await drain(queue)
    assert sample("depth", priority="-100") == 0
    assert sample("adds_total", "idle") == 0
    assert generate_latest(registry).count(b"# TYPE workqueue_") == 7


async def test_priorities_cannot_make_unbounded_series():
    registry = CollectorRegistry()
    queue = WorkQueue("test", QueueMetrics(registry))
    for priority in range(100):
        queue.add(priority, priority=priority)
    (family,) = (f for f in registry.collect() if f.name == "workqueue_depth")
    depths = {sample.labels["priority"]: sample.value for sample in family.samples}
    assert depths == {str(p): 1 for p in range(25)} | {"exceeded_cardinality_limit": 75}
