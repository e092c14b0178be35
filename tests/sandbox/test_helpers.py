import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.errors import NotFound
from controller.testing import eventually
from controller.testing._kubelet.environment import expand, variables
from controller.testing._kubelet.logs import ContainerLog
from controller.testing._kubelet.runtime import StartError
from tests.sandbox.pods import container, pod


@pytest.mark.virtual_time
async def test_eventually_waits_out_falsehood_failed_assertions_and_absence():
    outcomes = [None, AssertionError(), NotFound("absent", code=404), "there"]

    async def check():
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    assert await eventually(check) == "there"


@pytest.mark.virtual_time
async def test_eventually_shows_the_last_value_or_error():
    def absent():
        raise NotFound("no such pod", code=404)

    with pytest.raises(AssertionError, match=r"within 5 s: it last returned \[\]"):
        await eventually(list, timeout=5)
    with pytest.raises(AssertionError, match="NotFound: no such pod"):
        await eventually(absent)


async def test_eventually_hides_no_other_error():
    with pytest.raises(ZeroDivisionError):
        await eventually(lambda: 1 / 0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("$(A)$(A)", "$(B)$(B)"), ("$$(A)", "$(A)"), ("$(C) $A $(", "$(C) $A $(")],
)
def test_references_expand_once_and_unknown_ones_stay(text, expected):
    assert expand(text, {"A": "$(B)", "B": "b"}) == expected


@given(st.text("$()A "))
def test_doubling_dollars_protects_any_text(text):
    assert expand(text.replace("$", "$$"), {"A": "a"}) == text


def test_a_field_ref_reads_the_pod():
    paths = ["metadata.namespace", "metadata.annotations['sandbox.moorage.dev/a']", "spec.nodeName"]
    env = [{"name": path, "valueFrom": {"fieldRef": {"fieldPath": path}}} for path in paths]
    found = variables(pod("n", nodeName="node", notes={"a": "b"}), container(env=env))
    assert list(found.values()) == ["n", "b", "node"]


def test_a_variable_that_cannot_be_set_is_not_silently_dropped():
    env = [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]
    with pytest.raises(StartError, match="TOKEN comes from a secretKeyRef"):
        variables(pod("n"), container(env=env))


@given(st.lists(st.sampled_from([b"a", b"\n", b"b\nc", b"\xff\r"])))
def test_a_log_keeps_its_bytes_however_they_arrive(chunks):
    log = ContainerLog()
    for chunk in chunks:
        log.write(chunk)
    log.close()
    assert b"".join(line.text for line in log.tail(len(chunks) + 1)) == b"".join(chunks)


def test_an_endless_log_keeps_only_its_end():
    log = ContainerLog()
    for _ in range(30):
        log.write(b"x" * 2**20)
    log.write(b"end\n")
    kept = b"".join(line.text for line in log.tail(100))
    assert kept.endswith(b"xend\n")
    assert len(kept) <= 10 * 2**20
