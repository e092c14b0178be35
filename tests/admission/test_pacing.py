"""How much of the event loop's time admission may take."""

from types import SimpleNamespace

import pytest

from reconcilers.admission import driver


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(driver, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


def work(budget, clock, seconds):
    clock.now += seconds
    budget.spend(seconds)
    clock.now += (rest := budget.rest())
    return rest


def test_a_lone_cycle_never_waits(clock):
    budget = driver.CpuBudget()
    for _ in range(10):
        assert work(budget, clock, 0.01) == 0
        clock.now += 1


def test_a_stream_of_cycles_takes_a_twentieth_of_the_time_however_long_the_quiet_before(clock):
    budget = driver.CpuBudget()
    clock.now = started = 3600
    for _ in range(1000):
        work(budget, clock, 0.004)
    assert 4 / (clock.now - started) == pytest.approx(0.05, rel=0.02)


def test_a_long_cycle_delays_the_next_by_a_quarter_of_a_second_at_most(clock):
    budget = driver.CpuBudget()
    assert [work(budget, clock, 5) for _ in range(3)] == pytest.approx([0.25] * 3)
