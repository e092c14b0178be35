"""The crash points and the soaks are worth only what their witness can notice."""

import json

import pytest

from controller import Event, Key
from tests.batch.builders import pod, wrapper
from tests.faults.witness import PATIENCE_S, Team, Witness
from tests.queued.jobs import GATE, RECORD, queued_job, queued_pod
from tests.tasks.paper import task


class Played(Witness):
    """It is shown made-up objects, by a clock that the test moves."""

    def __init__(self):
        self.now, self._pods = 0, {}
        super().__init__(lambda: self.now)

    def pod(self, name, phase="Pending", *, namespace="a", run="0", **spec):
        labels = {"moorage.dev/task": name, "moorage.dev/run": run}
        metadata = {"uid": name + run, "namespace": namespace, "labels": labels}
        new = pod(name, metadata=metadata, **spec) | {"status": {"phase": phase}}
        old, self._pods[name, run] = self._pods.get((name, run)), new
        self.see_pod(0, Event(Key.of(new), old, new))

    def job(self, job, **status):
        job["metadata"]["namespace"] = "a"
        self.see_job(Event(Key.of(job), None, job | {"status": status}))


@pytest.fixture
def witness():
    return Played()


def resumed_job(name):
    job = queued_job(name)
    job["spec"]["suspend"] = False
    job["metadata"]["annotations"][RECORD] = json.dumps({"phase": "Admitted"})
    return job


def test_it_notices_a_team_over_its_limit_across_namespaces(witness):
    witness.teams.append(Team(("a", "b"), guarantee=0, limit=4))
    witness.pod("ended", gpus=4)
    witness.pod("ended", "Succeeded")
    witness.pod("first", gpus=4)
    witness.pod("stranger", gpus=2, namespace="c")
    assert witness.broken == []
    witness.pod("second", gpus=1, namespace="b")
    assert witness.broken == ["with ('second', None), a team asks for 5 GPUs of 4"]


def test_a_gated_pod_counts_from_its_creation_but_only_if_it_leaves_its_gate(witness):
    witness.pod("first", gpus=8)
    witness.pod("second", gpus=1, schedulingGates=GATE)
    witness.pod("first", "Succeeded")
    assert witness.broken == []
    witness.pod("second", gpus=1)
    assert witness.broken == ["with ('second', None), pods ask for 9 GPUs of 8"]


@pytest.mark.parametrize(
    ("spec", "said"), [({"schedulingGates": GATE}, "waits at its gate"), ({}, "has no node")]
)
def test_it_notices_a_pod_that_waits_too_long_even_if_it_starts_in_the_end(witness, spec, said):
    witness.pod("quick", **spec)
    witness.pod("slow", **spec)
    witness.now = PATIENCE_S
    witness.pod("quick", nodeName="node")
    assert witness.broken == []
    witness.now += 1
    (broken,) = witness.broken
    assert "the pod slow" in broken
    assert said in broken
    witness.pod("slow", nodeName="node")
    assert witness.broken == [broken]


@pytest.mark.parametrize(
    ("job", "status"),
    [
        (wrapper("idle"), {"state": "Running", "step": "created"}),
        (task("idle"), {"step": "stopping"}),
        (task("idle", array={"size": 2}), {"step": "created"}),
        (resumed_job("idle"), {}),
    ],
    ids=["AppWrapper", "Task", "array", "Job"],
)
def test_it_notices_a_job_that_keeps_capacity_with_no_pod(witness, job, status):
    witness.job(task("waits"), phase="Queued")
    witness.job(task("sweep", array={"size": 2}), step="created", reason="InsufficientQuota")
    witness.job(task("busy"), step="created")
    witness.pod("busy", nodeName="node")
    witness.job(job, **status)
    witness.now = PATIENCE_S + 1
    assert witness.broken == [f"for over {PATIENCE_S} s, idle keeps capacity and has no pod"]


@pytest.mark.parametrize(
    ("promise", "lasts"), [({}, 60), ({"reservedStart": "2030-01-01T00:11:00Z"}, 600)]
)
def test_it_notices_a_reservation_that_outlasts_its_deadline(witness, promise, lasts):
    def show(name, message):
        job = task(name)
        job["metadata"]["creationTimestamp"] = "2030-01-01T00:00:00Z"
        witness.job(job, holdTimestamp="2030-01-01T00:01:00Z", message=message, **promise)

    waits, reserves = "needs 8 GPUs", "needs 8 GPUs, and has reserved the nodes"
    show("expires", reserves)
    show("stays", reserves)
    witness.now = lasts + PATIENCE_S
    show("expires", waits)
    show("stays", reserves)
    assert witness.broken == []
    witness.now += 1
    expected = [f"for over {PATIENCE_S} s, stays keeps a reservation past its deadline"]
    assert witness.broken == expected
    show("stays", waits)
    assert witness.broken == expected


def test_a_labelled_pod_counts_from_its_admission(witness):
    def shown(labels, **spec):
        obj = queued_pod("single", gpus=1, **spec) | {"status": {"phase": "Pending"}}
        obj["metadata"] |= {"uid": "single", "namespace": "a"}
        obj["metadata"]["labels"] |= labels
        return obj

    waiting, admitted = shown({}), shown({"moorage.dev/run": "0"}, schedulingGates=[])
    witness.pod("first", gpus=8, nodeName="node")
    witness.see_pod(0, Event(Key.of(waiting), None, waiting))
    witness.now = PATIENCE_S + 1
    assert witness.broken == []
    witness.see_pod(0, Event(Key.of(waiting), waiting, admitted))
    assert witness.broken == ["with ('single', None), pods ask for 9 GPUs of 8"]


@pytest.mark.parametrize(("guarantee", "is_wrong"), [(3, False), (4, True)])
def test_it_notices_a_reclaim_from_a_team_that_cannot_borrow(witness, guarantee, is_wrong):
    witness.teams.append(Team(("a",), guarantee, limit=4))
    witness.job(task("t"), requeueReason="Reclaimed")
    assert (bool(witness.broken), witness.counts()) == (is_wrong, {"Reclaimed": 1})


def test_it_notices_a_start_before_the_success_of_a_dependency(witness):
    witness.pod("first")
    witness.pod("early")
    witness.pod("first", "Succeeded")
    witness.pod("late")
    for name in ("early", "late", "never"):
        witness.check_job(task(name, after=["first"]))
    assert witness.broken == ["early has started before first had succeeded"]


def test_it_notices_a_failure_that_a_job_counts_and_has_not_had(witness):
    witness.check_job(resumed_job("a") | {"status": {"failed": 1}})
    assert witness.broken == ["a has spent 1 retries on fewer failures: {'failed': 1}"]


def test_it_notices_two_runs_at_once_too_many_gpus_and_a_run_after_a_success(witness):
    witness.pod("a", gpus=8)
    witness.pod("a", run="1", gpus=1)
    witness.pod("b", "Succeeded")
    witness.pod("b", run="1")
    said = " ".join(witness.broken)
    assert all(each in said for each in ("twice at once", "9 GPUs of 8", "after its success"))
