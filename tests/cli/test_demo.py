import io
import re

import pytest
from rich.console import Console

from moorage._demo.jobs import DEMO_JOBS, JobProgress, TaskProgress
from moorage._demo.screen import DemoScreen

GANG, WAITING, FAILING, FLAKY, _, BORROWER, _ = DEMO_JOBS


def status_after(stages, **fields):
    transitions = [dict(zip(("state", "step"), s.split("/"), strict=False)) for s in stages]
    return {"status": {**transitions[-1], "transitions": transitions, **fields}}


def waiting(message):
    condition = {"type": "Pending", "status": "True", "reason": "InsufficientResources"}
    return status_after(["Pending"], conditions=[{**condition, "message": message}])


def mismatch(expected, *seen):
    progress = JobProgress(expected)
    for appwrapper in seen:
        progress.observe(appwrapper, [])
    return progress.mismatch()


@pytest.mark.slow
def test_the_demo_reports_each_job_in_plain_lines_and_succeeds(moorage):
    output = moorage.succeeds("demo", MOORAGE_NAMESPACES="elsewhere")
    lines = re.findall(r"^ *[\d.]+s  (\w+) +(\S+) *(.*)$", output, re.MULTILINE)
    events = [(name, stage) for name, stage, _ in lines]
    assert events.index(("gang", "Running/created")) < events.index(("waiting", "Running/created"))
    assert any(name == "waiting" and "cpu" in why for name, _, why in lines)
    assert events.count(("failing", "Running/created")) == 2
    assert {("gang", "Completed"), ("waiting", "Completed"), ("failing", "Failed")} <= set(events)
    endings = [stage for name, stage in events if name == "flaky" and stage != "Running"]
    assert endings == ["Failed", "Succeeded"]
    retried = sorted(re.findall(r"index (\d) has failed", output))
    assert (retried, ("sweep", "Succeeded") in events) == (["1", "4", "7"], True)
    eviction = next(n for n, (_, _, why) in enumerate(lines) if why.startswith("reclaimed: "))
    assert events[eviction] == ("borrower", "Running/deleting")
    assert eviction < events.index(("owner", "Running")) < events.index(("borrower", "Completed"))
    assert "\x1b" not in output


def test_a_borrower_that_was_never_evicted_is_a_mismatch():
    assert "instead of" in mismatch(BORROWER, status_after(GANG.transitions))


def test_a_task_that_needed_no_second_attempt_is_a_mismatch():
    progress = TaskProgress(FLAKY)
    progress.observe({"status": {"phase": "Succeeded", "attempts": [{"number": 0}]}}, [])
    assert progress.mismatch() == "went through Succeeded, instead of Failed, Succeeded"


def test_a_job_that_is_still_waiting_is_a_mismatch_that_says_why():
    assert mismatch(GANG, waiting("no room")) == "did not end: it is Pending (no room)"


def test_the_right_end_by_the_wrong_way_is_a_mismatch():
    assert "instead of" in mismatch(FAILING, status_after(["Pending", "Failed"], restarts=1))
    assert "0 restarts" in mismatch(FAILING, status_after(FAILING.transitions))
    assert not mismatch(FAILING, status_after(FAILING.transitions, restarts=1))


def test_the_wait_must_have_been_seen():
    end = status_after(WAITING.transitions)
    assert "never seen to wait" in mismatch(WAITING, end)
    assert not mismatch(WAITING, waiting("no room"), end)


@pytest.mark.parametrize("terminal", [True, False])
def test_a_message_is_neither_markup_nor_an_escape(terminal):
    out, progress = io.StringIO(), JobProgress(GANG)
    progress.observe(waiting("[/red]:smile:\x1b]0;x\x07"), [])
    console = Console(file=out, force_terminal=terminal, force_interactive=terminal, width=160)
    with DemoScreen(console, [progress]) as screen:
        screen.show(0)
    assert r"[/red]:smile:\x1b]0;x\x07" in out.getvalue()
    assert "\x1b]" not in out.getvalue()
