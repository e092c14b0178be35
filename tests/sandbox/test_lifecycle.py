import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.testing._kubelet.lifecycle import PodLifecycle
from controller.testing._kubelet.simulation import SimulatedRun, plan
from controller.testing._kubelet.status import pod_status
from tests.sandbox.pods import container, pod, terminated

INIT = [container("init"), container("sidecar", restartPolicy="Always")]


def history(obj, until=1000, delete_at=math.inf):
    """Each time that the pod asks to be looked at, with its status then."""
    life, now, seen = PodLifecycle(obj, SimulatedRun, 0), 0, {}
    while now <= until:
        if now >= delete_at:
            life.stop(now, grace=30)
            delete_at = math.inf
        due = life.advance(obj, now)
        seen[now] = pod_status(life, "10.244.0.2", seen[max(seen)] if seen else {}, now)
        assert due > now
        now = min(due, delete_at)
    return seen


@pytest.mark.parametrize(
    ("script", "seconds"),
    [
        ("sleep 5", 5),
        ("echo a; sleep 0.5 && sleep 2m", 120.5),
        ("sleep infinity", math.inf),
        ("asleep 5", 1),
        ("sleep $N", 1),
        (None, 1),
    ],
)
def test_a_sleep_in_the_command_sets_the_time(script, seconds):
    main = container(script=script)
    assert plan(pod("n", main), main) == (seconds, 0)


def test_a_server_runs_for_ever_whatever_its_command():
    seen = history(pod("n", container(script="sleep 1"), restartPolicy="Always"))
    assert [status["phase"] for status in seen.values()] == ["Running"]


def test_a_whole_life_takes_two_writes_even_with_init_containers():
    seen = history(pod("n", initContainers=INIT, notes={"run-for": "5"}))
    assert {at: status["phase"] for at, status in seen.items()} == {0: "Running", 5: "Succeeded"}
    since = {each["type"]: each["lastTransitionTime"][-3:] for each in seen[5]["conditions"]}
    assert (since["Initialized"], since["Ready"]) == ("00Z", "05Z")


def test_a_crashing_container_backs_off_and_is_counted():
    crashing = pod("n", restartPolicy="OnFailure", notes={"run-for": "0", "exit-code": "2"})
    seen = history(crashing, until=100)
    assert list(seen) == [0, 1, 3, 7, 15, 31, 61, 91]
    last = seen[91]["containerStatuses"][0]
    assert last["restartCount"] == 7
    assert last["state"]["waiting"]["reason"] == "CrashLoopBackOff"
    assert last["lastState"]["terminated"]["exitCode"] == 2


def test_a_pod_fails_at_its_deadline():
    status = history(pod("n", activeDeadlineSeconds=9, notes={"run-for": "forever"}))[9]
    assert (status["phase"], status["reason"]) == ("Failed", "DeadlineExceeded")


@pytest.mark.parametrize("notes", [{"run-for": "soon"}, {"run-for": "-1"}, {"exit-code": "256"}])
def test_a_bad_annotation_fails_the_container_and_is_named(notes):
    status = history(pod("n", notes=notes))[0]
    assert status["phase"] == "Failed"
    assert f"sandbox.moorage.dev/{next(iter(notes))}" in terminated(status)["message"]


def test_a_failed_init_container_fails_the_pod_before_the_rest_start():
    class Failing(SimulatedRun):
        def exit_code(self, pod, now):
            return 1

    obj = pod("n", initContainers=INIT)
    life = PodLifecycle(obj, Failing, 0)
    life.advance(obj, 0)
    status = pod_status(life, "10.244.0.2", {}, 0)
    assert status["phase"] == "Failed"
    assert status["containerStatuses"][0]["state"] == {"waiting": {"reason": "PodInitializing"}}


@given(
    policy=st.sampled_from(["Always", "OnFailure", "Never"]),
    sleeps=st.lists(st.sampled_from(["0", "1", "7", "inf"]), min_size=1, max_size=3),
    code=st.sampled_from("01"),
    init=st.lists(st.sampled_from([0, 1]), unique=True),
    delete_at=st.integers(0, 20),
)
def test_a_deleted_pod_always_ends_once_with_nothing_running(policy, sleeps, code, init, delete_at):
    main = [container(f"c{index}", f"sleep {each}") for index, each in enumerate(sleeps)]
    first = [INIT[index] for index in init]
    obj = pod("n", *main, restartPolicy=policy, initContainers=first, notes={"exit-code": code})
    seen = list(history(obj, delete_at=delete_at).values())
    ended = [status for status in seen if status["phase"] in ("Succeeded", "Failed")]
    assert ended
    assert seen[-len(ended) :] == [ended[0]] * len(ended)
    assert "running" not in str(ended[0])
