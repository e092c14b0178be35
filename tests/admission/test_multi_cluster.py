"""Several stand-in queues as one. A job needs one slot, and a test runs the cycles."""

from dataclasses import replace

import pytest

from controller import Key
from reconcilers.admission import (
    AdmissionSettings,
    Admit,
    Claim,
    Evict,
    MultiClusterQueue,
    Shape,
    Stage,
    Wait,
)

FULL = Wait("InsufficientResources", "full", "no slot")
SOON = replace(FULL, has_reservation=True)


class StandIn:
    def __init__(self, slots):
        self.slots, self.claims, self.owners, self.answers = slots, {}, {}, {}
        self.evicted, self.calls, self.is_due = {}, [], False

    def put(self, claim, notify):
        if self.claims.get(claim.id) != claim:
            self.claims[claim.id], self.owners[claim.id], self.is_due = claim, notify, True
            self.answers.pop(claim.id, None)

    def drop(self, id):
        if self.claims.pop(id, None):
            self.answers.pop(id, None)
            self.is_due = True

    def decision(self, id):
        return self.answers.get(id)

    def after_next_cycle(self, call):
        self.calls.append(call)
        self.is_due = True

    def run(self):
        calls, self.calls, self.is_due = self.calls, [], False
        before, self.answers = self.answers, self._judge()
        for id, answer in reversed(list(self.answers.items())):  # the least convenient order
            if answer != before.get(id) and id in self.claims:
                self.owners[id](answer)
        for call in calls:
            call()

    def _judge(self):
        ranked = sorted(self.claims.values(), key=lambda claim: -claim.priority)
        running = [claim for claim in ranked if claim.stage is not Stage.WAITING]
        free, answers = self.slots - len(running), {}
        soon = sum(claim.id in self.evicted for claim in running)
        for claim in (claim for claim in ranked if claim.stage is Stage.WAITING):
            lower = [c for c in running if c.priority < claim.priority and c.id not in self.evicted]
            if free:
                free, answers[claim.id] = free - 1, Admit()
            elif soon:
                soon, answers[claim.id] = soon - 1, SOON
            elif claim.may_preempt and lower:
                self.evicted[lower[-1].id], answers[claim.id] = (
                    Evict("Preempted", "preempted"),
                    SOON,
                )
            else:
                answers[claim.id] = FULL
        return answers | {c.id: self.evicted[c.id] for c in running if c.id in self.evicted}


class Clusters:
    def __init__(self, *, known=True, must_name="", preemption="cluster", **slots):
        self.queue = MultiClusterQueue(
            AdmissionSettings(preemption=preemption), must_name=must_name
        )
        self.queues = {name: StandIn(count) for name, count in slots.items()}
        self.told = {}
        for name, queue in self.queues.items():
            self.queue.add(name, queue)
            if known:
                self.queue.set_up(name, True)

    def put(self, name, priority=0, stage=Stage.WAITING, **fields):
        claim = Claim(Key("a", name), name, Shape(), stage, priority, 0, name, 0, **fields)
        self.queue.put(claim, lambda decision: self.told.update({name: decision}))

    def runs(self, name, cluster, priority=0):
        self.put(name, priority, Stage.ADMITTED, cluster=cluster)

    def settle(self):
        for _ in range(20):
            for queue in self.queues.values():
                if queue.is_due:
                    queue.run()
        assert not any(queue.is_due for queue in self.queues.values())

    def says(self, name):
        """Its owner must have been woken to hear it."""
        self.settle()
        decision = self.queue.decision(Key("a", name))
        assert decision == self.told.get(name)
        return decision

    def victims(self):
        self.settle()
        return sorted(id.name for queue in self.queues.values() for id in queue.evicted)


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [({}, "east"), ({"last_cluster": "east"}, "west"), ({"cluster": "west"}, "west")],
)
def test_a_job_goes_to_the_first_cluster_unless_it_was_just_there_or_names_one(fields, wanted):
    clusters = Clusters(east=1, west=1)
    clusters.put("job", **fields)
    assert clusters.says("job") == Admit(cluster=wanted)


def test_a_job_returns_to_its_last_cluster_if_no_other_has_capacity():
    clusters = Clusters(east=1, west=0)
    clusters.put("job", last_cluster="east")
    assert clusters.says("job") == Admit(cluster="east")


def test_jobs_that_come_together_take_all_the_free_capacity_before_any_preempts():
    clusters = Clusters(east=2, west=1, north=1)
    clusters.runs("low", "east")
    for name in "abc":
        clusters.put(name, 1)
    assert clusters.victims() == []
    assert [clusters.says(name).cluster for name in "abc"] == ["east", "west", "north"]


def test_each_job_preempts_once_and_in_the_first_cluster_where_that_helps():
    clusters = Clusters(north=1, east=1, west=2)
    clusters.runs("top", "north", 9)
    for name, cluster in {"e": "east", "w1": "west", "w2": "west"}.items():
        clusters.runs(name, cluster)
    clusters.put("a", 1)
    assert clusters.victims() == ["e"]
    clusters.put("b", 1)
    assert clusters.victims() == ["e", "w2"]
    assert clusters.says("w2") == Evict("Preempted", "preempted")
    for victim in ("e", "w2"):
        clusters.queue.drop(Key("a", victim))
    assert [clusters.says(name).cluster for name in "ab"] == ["east", "west"]
    assert clusters.victims() == ["e", "w2"]


@pytest.mark.parametrize(("scope", "may_preempt"), [("never", True), ("cluster", False)])
def test_nothing_is_preempted_where_that_is_not_allowed(scope, may_preempt):
    clusters = Clusters(east=1, preemption=scope)
    clusters.runs("low", "east")
    clusters.put("high", 1, may_preempt=may_preempt)
    assert clusters.victims() == []


@pytest.mark.parametrize("loss", ["goes down", "goes to a higher job", "is pinned elsewhere"])
def test_a_job_looks_elsewhere_when_the_capacity_that_was_kept_for_it_is_lost(loss):
    clusters = Clusters(east=1, west=1)
    clusters.runs("low", "east")
    clusters.runs("top", "west", 9)
    clusters.put("job", 1)
    assert clusters.victims() == ["low"]
    clusters.queue.drop(Key("a", "top"))
    if loss == "goes down":
        clusters.queue.set_up("east", False)
    elif loss == "goes to a higher job":
        clusters.put("higher", 2, cluster="east")
    else:
        clusters.put("job", 1, cluster="west")
    assert clusters.says("job") == Admit(cluster="west")


def test_nothing_is_decided_until_every_cluster_is_known_to_be_up_or_down():
    clusters = Clusters(east=1, west=1, known=False)
    clusters.queue.set_up("west", True)
    clusters.put("job")
    assert clusters.says("job") is None
    clusters.queue.set_up("east", False)
    assert clusters.says("job") == Admit(cluster="west")


def test_a_cluster_that_is_down_gets_no_work_and_its_jobs_keep_their_capacity():
    clusters = Clusters(east=2, west=0)
    clusters.queue.set_up("east", False)
    clusters.runs("old", "east")
    for name in "ab":
        clusters.put(name)
    assert clusters.says("a").cause == "east: is down | west: full"
    clusters.queue.set_up("east", True)
    assert clusters.says("a") == Admit(cluster="east")
    assert clusters.says("b").cause == "east: full | west: full"


@pytest.mark.parametrize(("named", "cause"), [("", "name one"), ("x", "there is no cluster 'x'")])
def test_a_job_with_no_cluster_to_go_to_is_told_which_there_are(named, cause):
    clusters = Clusters(east=1, west=1, must_name="name one")
    clusters.put("job", cluster=named)
    wait = clusters.queue.decision(Key("a", "job"))
    assert wait.message == f"{cause}; the clusters are: east, west"
