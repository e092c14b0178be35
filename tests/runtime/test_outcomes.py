"""What each outcome of a reconcile does to the queue, the metrics and the log."""

import asyncio
from datetime import timedelta

import anyio
import pytest

from controller import Controller, Key, Model, Resource, Result, TerminalError
from controller.errors import Conflict
from tests.runtime import stage as staging
from tests.runtime.stage import WIDGET, A, B, Calls, await_cancelled_future, counted, managing

stage, logged = staging.stage, staging.logged
pytestmark = pytest.mark.virtual_time


async def play(stage, calls, *, seconds=100, **options):
    stage.put(WIDGET, "a")
    manager = managing(Controller(WIDGET, calls, **options))
    async with manager.running():
        await anyio.sleep(seconds)
    return manager


def results(manager):
    names = ("success", "requeue_after", "error")
    return tuple(counted(manager, "reconcile", result=name) for name in names)


def failures(logged):
    return [entry for entry in logged if entry["log_level"] == "error"]


@pytest.mark.parametrize("outcome", [None, Result(), Result(priority=3)])
async def test_an_empty_result_is_done(stage, outcome):
    manager = await play(stage, calls := Calls(outcome))
    assert calls.keys == [A]
    assert results(manager) == (1, 0, 0)


@pytest.mark.parametrize(("delay", "gap"), [(30, 30), (0.5, 0.5), (0, 0), (-1, 0)])
async def test_a_requeue_runs_after_its_delay_and_zero_means_now(stage, delay, gap):
    manager = await play(stage, calls := Calls(Result(requeue_after=delay)))
    assert calls.gaps == [gap]
    assert results(manager) == (1, 1, 0)


async def test_an_event_cancels_a_pending_delay(stage):
    stage.put(WIDGET, "a")
    async with managing(Controller(WIDGET, calls := Calls(Result(30)))).running():
        await anyio.sleep(10)
        stage.put(WIDGET, "a")
        await anyio.sleep(100)
    assert calls.gaps == [10]


async def test_errors_back_off_from_5_ms_to_1000_s(stage):
    manager = await play(stage, calls := Calls(*[OSError()] * 20), seconds=5000)
    assert calls.gaps == [round(min(0.005 * 2**n, 1000), 3) for n in range(20)]
    assert results(manager) == (1, 0, 20)
    assert counted(manager, "reconcile_errors") == 20
    assert counted(manager, "reconcile_panics") == 0


@pytest.mark.parametrize(
    ("outcome", "gap"), [(None, 0.005), (Result(500), 0.005), (TerminalError("no"), 0.02)]
)
async def test_results_reset_the_backoff_and_terminal_errors_do_not(stage, outcome, gap):
    stage.put(WIDGET, "a")
    calls = Calls(OSError(), OSError(), outcome, OSError())
    async with managing(Controller(WIDGET, calls)).running():
        await anyio.sleep(10)
        stage.put(WIDGET, "a")
        await anyio.sleep(10)
    assert len(calls.keys) == 5
    assert calls.gaps[-1] == gap


def caused_by(cause):
    error = RuntimeError("outer")
    error.__cause__ = cause
    return error


def raised_from_its_group(error):
    error.__cause__ = ExceptionGroup("", [error])
    return error


@pytest.mark.parametrize(
    "wrap", [lambda e: e, caused_by, lambda e: ExceptionGroup("", [e]), raised_from_its_group]
)
async def test_a_terminal_error_is_not_retried_however_it_is_wrapped(stage, wrap):
    manager = await play(stage, calls := Calls(wrap(TerminalError("no"))))
    assert calls.keys == [A]
    assert results(manager) == (0, 0, 1)
    assert counted(manager, "reconcile_errors") == 1
    assert counted(manager, "terminal_reconcile_errors") == 1


@pytest.mark.parametrize("bug", [TypeError, AttributeError, AssertionError, NameError])
async def test_a_bug_is_a_panic_and_is_logged_once_with_its_traceback(stage, logged, bug):
    manager = await play(stage, calls := Calls(bug()))
    assert calls.gaps == [0.005]
    assert counted(manager, "reconcile_panics") == counted(manager, "reconcile_errors") == 1
    [entry] = failures(logged)
    assert entry["exception"].startswith("Traceback")
    assert entry["exception"].endswith(bug.__name__)


async def test_a_traceback_does_not_show_the_object(stage, capsys):
    stage.put(WIDGET, "a", spec={"password": "hunter2"})
    async with managing(Controller(WIDGET, Calls(OSError()))).running():
        await anyio.sleep(1)
    printed = "".join(capsys.readouterr())
    assert "Traceback" in printed
    assert "hunter2" not in printed


@pytest.mark.parametrize(
    "make",
    [
        lambda: 30,
        lambda: Result(timedelta(seconds=1)),
        lambda: Result(float("nan")),
        lambda: Result(1, priority="high"),
    ],
)
async def test_a_malformed_result_fails_only_that_run(stage, make):
    async def step():
        return make()

    manager = await play(stage, Calls(step))
    assert results(manager) == (1, 0, 1)
    assert counted(manager, "reconcile_panics") == 1


async def test_a_conflict_is_retried_without_alarm(stage, logged):
    manager = await play(stage, Calls(Conflict("stale", code=409)))
    assert results(manager) == (1, 0, 1)
    assert not failures(logged)


async def test_logs_name_the_object_and_each_run(stage, logged):
    await play(stage, Calls(OSError(), OSError()))
    first, second = failures(logged)
    assert (first["controller"], first["namespace"], first["name"]) == ("widget", "ns", "a")
    assert first["reconcileID"] != second["reconcileID"]


async def test_a_timeout_cancels_the_run_and_is_an_error(stage):
    calls = Calls(anyio.sleep_forever, await_cancelled_future, TimeoutError("its own"))
    manager = await play(stage, calls, timeout=5)
    assert calls.gaps == [5.005, 0.01, 0.02]
    assert results(manager) == (1, 0, 3)
    assert counted(manager, "reconcile_timeouts") == 1


async def test_a_stray_cancellation_fails_only_that_run(stage):
    manager = await play(stage, calls := Calls(await_cancelled_future), workers=2)
    assert calls.keys == [A, A]
    assert results(manager) == (1, 0, 1)


async def test_a_worker_that_is_cancelled_from_outside_stops_the_manager(stage):
    async def cancel_worker():
        asyncio.current_task().cancel()
        await anyio.sleep(1)

    with pytest.raises(RuntimeError, match="controller widget was cancelled from outside"):
        await play(stage, Calls(cancel_worker))


async def test_workers_share_keys_but_never_one_key(stage):
    stage.put(WIDGET, "a")
    calls = Calls(lambda: anyio.sleep(10))
    async with managing(Controller(WIDGET, calls, workers=3)).running():
        await anyio.sleep(1)
        for name in "aaab":
            stage.put(WIDGET, name)
        await anyio.sleep(100)
    assert (calls.keys, calls.gaps) == ([A, B, A], [1, 9])


@pytest.mark.parametrize(("priority", "order"), [(None, "aba"), (1, "aab")])
async def test_a_requeue_keeps_its_priority_unless_it_sets_one(stage, priority, order):
    stage.put(WIDGET, "a")
    stage.put(WIDGET, "b")
    await play(stage, calls := Calls(Result(0, priority)))
    assert "".join(key.name for key in calls.keys) == order


async def test_an_object_that_does_not_fit_waits_for_an_edit(stage):
    class Spec(Model):
        size: int

    class Widget(Resource, api_version="test.dev/v1"):
        spec: Spec

    stage.put(WIDGET, "a", spec={"size": "large"})
    manager = managing(Controller(Widget, calls := Calls()))
    async with manager.running():
        assert await calls.take() == []
        assert counted(manager, "terminal_reconcile_errors") == 1
        stage.put(WIDGET, "a", spec={"size": 1})
        assert await calls.take() == [A]


async def test_a_key_that_can_name_nothing_is_not_retried(stage):
    manager = managing(controller := Controller(WIDGET, Calls()))
    async with manager.running():
        controller.enqueue(Key("", "a"))
        await anyio.sleep(100)
    assert results(manager) == (0, 0, 1)


@pytest.mark.parametrize("options", [{"workers": 0}, {"timeout": 0}])
def test_options_under_which_nothing_could_run_are_refused(options):
    with pytest.raises(ValueError, match="the controller widget needs"):
        Controller(WIDGET, Calls(), **options)
