"""Durations, and what a pod needs."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconcilers.resources import amounts, pod_limits, pod_requests, show
from reconcilers.settings import DURATION_PATTERN, parse_duration


def container(requests=None, limits=None, **fields):
    return {"resources": {"requests": requests, "limits": limits}, **fields}


def cpu(amount, **fields):
    return container({"cpu": amount}, **fields)


SIDECAR = {"restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("spec", "millis"),
    [
        ({"containers": [cpu(1), cpu("500m")]}, 1500),
        ({"containers": [container(limits={"cpu": 2})]}, 2000),
        ({"containers": [container({"cpu": 1}, {"cpu": 2})]}, 1000),
        ({"containers": [container({"cpu": 0}, {"cpu": 2})]}, 0),
        ({"initContainers": [cpu(3), cpu(2)], "containers": [cpu(1)]}, 3000),
        ({"initContainers": [cpu(1, **SIDECAR)], "containers": [cpu(1)]}, 2000),
        ({"initContainers": [cpu(1, **SIDECAR), cpu(3)], "containers": [cpu(1)]}, 4000),
        ({"initContainers": [cpu(3), cpu(1, **SIDECAR)], "containers": [cpu(1)]}, 3000),
        ({"containers": [cpu(1)], "overhead": {"cpu": "250m"}}, 1250),
        ({"containers": [cpu(1)], **container({"cpu": 4})}, 4000),
        ({"containers": [cpu(1)], **container(limits={"cpu": 4})}, 1000),
        ({"containers": [{}], **container(limits={"cpu": 4})}, 4000),
    ],
)
def test_a_pod_needs_what_the_scheduler_sets_aside(spec, millis):
    assert pod_requests(spec).get("cpu", 0) == millis


SIZES = st.fixed_dictionaries({}, optional={"cpu": st.integers(0, 3)})
RESOURCES = st.fixed_dictionaries({}, optional={"requests": SIZES, "limits": SIZES})
CONTAINERS = st.lists(
    st.fixed_dictionaries(
        {}, optional={"resources": RESOURCES, "restartPolicy": st.just("Always")}
    ),
    max_size=3,
)
PARTS = {"containers": CONTAINERS, "initContainers": CONTAINERS, "resources": RESOURCES}


@given(st.fixed_dictionaries({}, optional=PARTS | {"overhead": SIZES}))
def test_pods_share_a_result_only_if_it_is_their_own(spec):
    assert pod_requests(spec) == pod_requests.__wrapped__(spec)


def test_overhead_adds_only_to_limits_that_exist():
    spec = {"containers": [container(limits={"cpu": 1})], "overhead": {"cpu": 1, "memory": 1}}
    assert pod_limits(spec) == {"cpu": 2000}


@pytest.mark.parametrize(
    "text", ["500m cpu", "2000 cpu", "4Gi memory", "10G memory", "8 a.com/gpu"]
)
def test_amounts_are_shown_as_users_write_them(text):
    quantity, name = text.split()
    assert show(name, amounts({name: quantity})[name]) == text


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("90s", 90), ("1h30m", 5400), ("1.5m", 90), ("250ms", 0.25)]
)
def test_go_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "10", "1d", "-5s", "s", "1h 30m", "9999999h", "1" * 999 + "s"]
)
def test_what_is_no_duration_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="as in 90s"):
        parse_duration(text)


@given(st.integers(0, 10**12), st.permutations(range(4)))
def test_durations_make_the_round_trip_in_any_order_of_units(milliseconds, order):
    minutes, rest = divmod(milliseconds, 60_000)
    terms = f"{minutes // 60}h", f"{minutes % 60}m", f"{rest // 1000}s", f"{rest % 1000}ms"
    for text in "".join(terms[i] for i in order), f"{milliseconds / 1000:.3f}s":
        assert re.fullmatch(DURATION_PATTERN, text)
        assert round(parse_duration(text) * 1000) == milliseconds
