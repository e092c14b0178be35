import asyncio
import contextlib
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from structlog.testing import capture_logs

from controller._objects.models import ObjectMeta, Resource
from controller._reconcile.events import EventSender
from controller.errors import AlreadyExists, Forbidden, NotFound, TransportError

pytestmark = pytest.mark.virtual_time

START = datetime(2030, 1, 1, tzinfo=UTC)
MINUTE = 60


def pod(name="web", **metadata):
    metadata = {"name": name, "namespace": "team", "uid": f"uid-{name}"} | metadata
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}


def now():
    return asyncio.get_running_loop().time()


class Server:
    """Stores Events. `failures` are raised by the next requests, one each."""

    def __init__(self):
        self.stored, self.requests, self.failures = {}, [], []
        self.latency, self.lose_answer = 0, False

    @property
    def events(self):
        return list(self.stored.values())

    async def receive(self, verb, body):
        self.requests.append((now(), verb, body.get("series", {}).get("count", 1)))
        await asyncio.sleep(self.latency)
        if self.failures:
            raise self.failures.pop(0)

    async def create(self, obj):
        await self.receive("create", obj)
        if obj["metadata"]["name"] in self.stored:
            raise AlreadyExists("taken", code=409)
        self.stored[obj["metadata"]["name"]] = dict(obj)
        if self.lose_answer:
            raise TransportError("reset")

    async def patch(self, obj, patch):
        await self.receive("patch", patch)
        if obj["metadata"]["name"] not in self.stored:
            raise NotFound("gone", code=404)
        self.stored[obj["metadata"]["name"]] |= patch


@pytest.fixture
def server():
    return Server()


@pytest.fixture
def recorder(server):
    return EventSender(server, "tester", lambda: START + timedelta(seconds=now()))


@pytest.fixture
async def running(recorder):
    task = asyncio.create_task(recorder.run())
    yield task
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


async def test_an_event_says_who_did_what_to_whom(server, recorder):
    class Node(Resource, api_version="v1"):
        pass

    node = Node(metadata=ObjectMeta(name="n1", uid="uid-n1"))
    recorder.warning(node, "Full", "no room", action="Place", related=pod())
    await recorder.flush()
    (event,) = server.events
    assert event.pop("reportingInstance").startswith("tester-")
    assert event["metadata"].pop("name").startswith("n1.")
    assert event == {
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"namespace": "default"},
        "eventTime": "2030-01-01T00:00:00.000000Z",
        "type": "Warning",
        "reason": "Full",
        "action": "Place",
        "note": "no room",
        "reportingController": "tester",
        "regarding": {"apiVersion": "v1", "kind": "Node", "name": "n1", "uid": "uid-n1"},
        "related": {"apiVersion": "v1", "kind": "Pod", **pod()["metadata"]},
    }


@pytest.mark.parametrize("name", ["system:admin", "a" * 253])
async def test_awkward_text_is_made_to_fit(server, recorder, name):
    recorder.normal(pod(name), "R" * 200, "\ud800" + "é" * 1000)
    await recorder.flush()
    (event,) = server.events
    assert uuid.UUID(event["metadata"]["name"])
    assert event["reason"] == event["action"] == "R" * 128
    assert event["note"] == "?" + "é" * 511


async def test_a_series_is_written_at_two_every_half_hour_and_at_its_end(server, recorder, running):
    for version in range(40):
        recorder.normal(pod(resourceVersion=str(version)), "Pulled", "again")
        await asyncio.sleep(70)
    await asyncio.sleep(120 * MINUTE)
    assert server.requests == [
        (0, "create", 1),
        (70, "patch", 2),
        (70 + 30 * MINUTE, "patch", 27),
        (39 * 70 + 6 * MINUTE, "patch", 40),
    ]
    assert server.events[0]["series"]["lastObservedTime"] == "2030-01-01T00:45:30.000000Z"


async def test_no_timer_is_left_once_all_is_written(server, recorder, running):
    for _ in range(3):
        recorder.normal(pod(), "Pulled", "again")
    await asyncio.sleep(7 * MINUTE)
    assert server.requests == [(0, "create", 3)]
    assert all(timer.cancelled() for timer in asyncio.get_running_loop()._scheduled)


async def test_another_note_uid_or_a_long_silence_starts_a_new_event(server, recorder):
    recorder.normal(pod(), "Pulled", "one")
    recorder.normal(pod(), "Pulled", "two")
    recorder.normal(pod(uid="namesake"), "Pulled", "one")
    await asyncio.sleep(7 * MINUTE)
    recorder.normal(pod(), "Pulled", "one")
    await recorder.flush()
    assert len(server.events) == 4


async def test_a_repeat_during_the_first_write_is_not_lost(server, recorder, running):
    server.latency = 2
    for _ in range(2):
        recorder.normal(pod(), "Pulled", "again")
        await asyncio.sleep(1)
    await asyncio.sleep(10)
    assert server.requests == [(0, "create", 1), (2, "patch", 2)]


async def test_an_expired_event_is_created_again_with_its_count(server, recorder):
    for _ in range(2):
        server.stored.clear()
        recorder.normal(pod(), "Pulled", "again")
        await recorder.flush()
    assert server.events[0]["series"]["count"] == 2


async def test_each_object_and_type_has_a_budget_that_refills(server, recorder):
    for number in range(40):
        recorder.normal(pod(), f"Reason{number}", "spam")
    recorder.warning(pod(), "OtherType", "kept")
    recorder.normal(pod("db"), "OtherObject", "kept")
    await asyncio.sleep(5 * MINUTE)
    recorder.normal(pod(), "Refilled", "kept")
    recorder.normal(pod(), "Empty", "dropped")
    await recorder.flush()
    assert [event["note"] for event in server.events] == ["spam"] * 25 + ["kept"] * 3


async def test_ever_changing_notes_do_not_crowd_out_other_reasons(server, recorder):
    for number in range(100):
        recorder.warning(pod(), "Retrying", f"try {number}")
    recorder.warning(pod(), "Failed", "for good")
    await recorder.flush()
    combined, failed = server.events[9:]
    assert combined["note"] == "(combined from similar events): try 9"
    assert combined["series"]["count"] == 91
    assert failed["reason"] == "Failed"


async def test_overflow_is_dropped_with_one_warning(server, recorder):
    with capture_logs() as logs:
        for number in range(1100):
            recorder.normal(pod(f"p{number}"), "Created", "")
    await recorder.flush()
    assert len(server.events) == 1000
    assert [log["log_level"] for log in logs] == ["warning"]


async def test_a_forgotten_series_is_written_first(server, recorder, running, monkeypatch):
    monkeypatch.setattr("controller._reconcile.events._MAX_REMEMBERED", 2)
    for name in "aaabca":
        recorder.normal(pod(name), "Pulled", "")
        await asyncio.sleep(1)
    counts = [(e["regarding"]["name"], e.get("series", {}).get("count")) for e in server.events]
    assert counts == [("a", 3), ("b", None), ("c", None), ("a", None)]


@pytest.mark.parametrize(
    ("error", "tries"),
    [(TransportError("down"), 12), (Forbidden("no", code=403), 1), (KeyError("bug"), 1)],
)
async def test_only_transport_errors_are_retried(server, recorder, running, error, tries):
    server.failures = [error] * tries
    with capture_logs() as logs:
        recorder.normal(pod(), "Lost", "")
        recorder.normal(pod(), "Next", "")
        await asyncio.sleep(60 * MINUTE)
    assert [event["reason"] for event in server.events] == ["Next"]
    assert 10 * (tries - 1) <= server.requests[-1][0] <= 12.5 * (tries - 1)
    assert [(log["log_level"], log["reason"]) for log in logs] == [("warning", "Lost")]


async def test_a_lost_answer_makes_no_duplicate(server, recorder, running):
    server.lose_answer = True
    for _ in range(2):
        recorder.normal(pod(), "Pulled", "")
        await asyncio.sleep(1)
    await asyncio.sleep(MINUTE)
    assert [event["series"]["count"] for event in server.events] == [2]


@pytest.mark.parametrize("cancelled", [True, False])
async def test_flush_sends_what_run_has_not(server, recorder, running, cancelled):
    for _ in range(5):
        recorder.normal(pod(), "Counted", "")
        await asyncio.sleep(1)
    server.failures = [TransportError("down")]
    recorder.normal(pod(), "Retrying", "")
    await asyncio.sleep(1)
    if cancelled:
        running.cancel()
    await asyncio.wait_for(recorder.flush(), 1)
    assert [event.get("series", {}).get("count") for event in server.events] == [5, None]
    requests = len(server.requests)
    await asyncio.sleep(60 * MINUTE)
    assert len(server.requests) == requests
