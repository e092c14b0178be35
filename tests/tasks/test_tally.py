"""Index ranges, success thresholds, and what an array stores."""

import random

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage._jobs.retry_spec import spec_of_retry
from reconcilers.api import ranges
from reconcilers.api.task import LogLink, TaskError, TaskStatus
from reconcilers.task import BadSpec
from reconcilers.task.array.config import MOST_RETRIES, ArrayConfig, plugin
from reconcilers.task.array.tally import MOST_SYSTEM_RETRIES, End, Tally
from reconcilers.task.attempts import build
from tests.tasks.paper import attempt


@given(st.sets(st.integers(0, 60), min_size=1))
def test_ranges_make_the_round_trip(indexes):
    text = ranges.show(ranges.merged(range(i, i + 1) for i in indexes))
    assert [i for span in ranges.parse(text) for i in span] == sorted(indexes)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"array": {"size": 9, "indexes": "5-3"}}, "5-3 runs backwards"),
        ({"array": {"size": 9, "indexes": "1,9"}}, "9 is not below the size"),
        ({"array": {"size": 9, "indexes": "1", "minSuccesses": 2}}, "cannot be reached"),
        ({"array": {"size": 51}}, "the limit here is 50"),
        ({"array": {"size": 1}, "retries": 101}, "the limit for an array is 100"),
    ],
)
def test_an_array_that_cannot_run_is_told_why(spec, words):
    with pytest.raises(BadSpec, match=words):
        build(plugin, attempt(spec, plugin, settings={"array": {"maxArrayJobSize": 50}}))


@pytest.mark.parametrize(("ratio", "size", "required"), [(0.6, 5, 3), (0.1, 10, 1), (0.07, 100, 7)])
def test_a_ratio_has_its_decimal_value(ratio, size, required):
    assert ArrayConfig(size=size, min_success_ratio=ratio).required(size) == required


def test_min_successes_is_honoured_and_the_default_is_all():
    assert ArrayConfig(size=5, min_successes=2).required(5) == 2
    assert ArrayConfig(size=5).required(5) == 5


def test_errors_are_kept_by_original_index_across_saves():
    tally = Tally(10)
    for index, error in [
        (5, "b %s {0}"),
        (1, "b %s {0}"),
        (9, "a"),
        (0, "b %s {0}"),
        (2, "b %s {0}"),
    ]:
        tally.end(index, End.FAILED, error)
        tally = Tally(10, tally.status(10, 0))
    assert tally.summary(1000) == "[9]: a\n[0-2][5]: b %s {0}\n"


def test_an_error_loses_the_characters_that_kubectl_cannot_print():
    tally = Tally(1)
    tally.end(0, End.FAILED, "a\x9b")
    assert tally.status(1, 0).errors[0].message == "a\ufffd"


@pytest.mark.parametrize("limit", [100, 333, 1000])
def test_the_summary_never_exceeds_its_limit(limit):
    tally = Tally(5000)
    for index in range(0, 5000, 2):
        tally.end(index, End.FAILED, f"error {index % 60} " + "x" * 50)
    summary = tally.summary(limit)
    assert len(summary) <= limit
    assert summary.endswith("... and many more.")


@pytest.mark.parametrize("pattern", ["alternating", "random"])
def test_the_status_of_100000_members_stays_under_256_kib(pattern):
    size, rng = 100_000, random.Random(0)
    tally, expected = Tally(size), {}
    for index in range(size):
        turn = index % 4 if pattern == "alternating" else rng.randrange(MOST_RETRIES)
        if turn < 2:
            error = f"{index % 80} " + "x" * 999
            tally.end(index, *((End.FAILED, error) if turn else (End.SUCCEEDED,)))
            continue
        expected[index] = rng.randint(0, MOST_RETRIES), rng.randint(0, MOST_SYSTEM_RETRIES)
        tally._bytes[index], tally._bytes[size + index] = expected[index]
    status = TaskStatus(
        array=tally.status(size, 0),
        logs=[LogLink(name="n" * 50, uri="u" * 500)] * 20,
        message="m" * 2048,
        error=TaskError(code="ArrayFailed", kind="User", message="m" * 2048),
    )
    assert len(orjson.dumps(status.to_json())) < 256 * 1024
    restored = Tally(size, status.array)
    assert restored.counts == tally.counts
    assert all(restored.failures(index) == counts for index, counts in expected.items())


def test_a_retry_runs_the_selected_indexes_that_did_not_succeed():
    spec = {"array": {"size": 10, "indexes": "1-8", "minSuccesses": 7}, "abort": True}
    tally = Tally(10)
    for index, end in [(1, End.SUCCEEDED), (2, End.FAILED), (3, End.ABORTED), (5, End.SUCCEEDED)]:
        tally.end(index, end)
    again = spec_of_retry(attempt(spec, plugin, array=tally.status(8, 0)).task)
    assert again["array"] == {"size": 10, "indexes": "2-4,6-8", "minSuccesses": 5}
    assert "abort" not in again


def test_a_list_that_was_cut_still_says_so_after_a_restart():
    tally = Tally(2000)
    for index in range(0, 2000, 2):
        tally.end(index, End.FAILED, "same")
    (error,) = Tally(2000, tally.status(2000, 0)).status(2000, 0).errors
    assert error.indexes.endswith(",...")
