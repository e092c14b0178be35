"""What pod events, decisions and deadlines mean for one array, with no cluster."""

import base64
import zlib
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from controller import Key
from reconcilers.admission import AdmissionSettings, Admit, Evict, Stage
from reconcilers.api.codes import RequeueReason
from reconcilers.api.job import BadSpec, Placement, PodSetPlacement
from reconcilers.jobs.elastic import ElasticPodSet
from reconcilers.task import attempts
from reconcilers.task.array import finalizer
from reconcilers.task.array.config import FINALIZER, plugin
from reconcilers.task.array.members import Members, MemberState
from reconcilers.task.array.state import ArrayState
from reconcilers.task.array.tally import End, Tally
from reconcilers.task.array.tokens import TokenPool
from reconcilers.task.phases import ErrorKind, Phase
from tests.batch.harness import container_status
from tests.tasks.paper import TASK, attempt

NOW = 1767225600.0
BEFORE, DELETED, AFTER = (f"2026-01-01T00:00:0{second}Z" for second in (1, 2, 3))
OWNER = {"apiVersion": TASK.api_version, "kind": "Task", "name": "train", "controller": True}
PREEMPTED, STRANDED = (
    Evict(RequeueReason.PREEMPTED, "urgent"),
    Evict(RequeueReason.STRANDED, "no node", frozenset(["planned"])),
)
PLANNED = Placement(pod_sets=[PodSetPlacement(nodes={"planned": 1})])
REFUSED = Phase.retryable("Refused", "a webhook is down", ErrorKind.SYSTEM)


class ScriptedQueue:
    """It decides what the test tells it to."""

    settings = AdmissionSettings()
    counted = ()

    def __init__(self):
        self.claims, self._owners, self._decisions = {}, {}, {}

    def put(self, claim, notify):
        self.claims[claim.id], self._owners[claim.id] = claim, notify

    def drop(self, id):
        self.claims.pop(id, None)
        self._decisions.pop(id, None)

    def decision(self, id):
        return self._decisions.get(id)

    def charges_ended_pods(self, namespace):
        return namespace in self.counted

    def decide(self, id, decision):
        self._decisions[id] = decision
        self._owners[id](decision)


class Array:
    """Drives the state of an array as its reconciler does."""

    def __init__(self, size=1, *, settings=None, status=None, pods=(), **spec):
        self._options = {"size": size, "settings": settings, **spec}
        spec |= {"array": {"size": size, "failFast": False}}
        array = attempt(spec, plugin, settings=settings, **status or {})
        self.queue = ScriptedQueue()
        pod_set = ElasticPodSet(self.queue, array.task, lambda decision: None)
        members = Members(pod_set, TokenPool(None, lambda key: None))
        self.state = ArrayState(array, attempts.config_of(plugin, array.task), members)
        self.members, self.tally = members.by_index, self.state.tally
        self.state.inbox.extend((pod, False) for pod in pods)
        self.advance()

    def advance(self, now=NOW):
        self.state.process_events(now)
        self.state.queue_members(now)

    def decide(self, decision, index=0):
        self.queue.decide(self.members[index].id, decision)
        self.advance()

    def start(self, index=0, created="2026-01-01T00:00:00Z"):
        self.decide(Admit(PLANNED), index)
        member = self.members[index]
        pod = attempts.build(plugin, member.attempt)
        pod["metadata"] |= {
            "uid": f"uid-of-{member.attempt.name}",
            "creationTimestamp": created,
            "ownerReferences": [OWNER | {"uid": "uid"}],
        }
        pod = with_status(pod, "Running", {"running": {}})
        self.state.started(member, pod, NOW)
        return pod

    def see(self, pod, *, gone=False):
        self.state.inbox.append((pod, gone))
        self.advance()

    def save(self):
        self.state.saved(NOW)
        self.advance()

    def restarted(self, *pods):
        status = {"array": self.tally.status(self.state.total, 0), "logs": self.state.links}
        return Array(**self._options, status=status, pods=pods)

    def next_in_line(self):
        """The number of the attempt that waits, and for how many seconds it must."""
        (claim,) = self.queue.claims.values()
        assert claim.stage is Stage.WAITING
        return self.members[0].attempt.number, max(claim.not_before - NOW, 0)

    def linked(self):
        return [link.name.rpartition("#0-")[2] for link in self.state.links]


def with_status(pod, phase, state):
    statuses = [container_status(state, pod["spec"]["containers"][0]["name"])]
    return pod | {"status": {"phase": phase, "containerStatuses": statuses}}


def exited(pod, code=0, at=BEFORE):
    state = {"terminated": {"exitCode": code, "finishedAt": at}}
    return with_status(pod, "Failed" if code else "Succeeded", state)


def deleted(pod, grace=30):
    marks = {"deletionTimestamp": DELETED, "deletionGracePeriodSeconds": grace}
    return pod | {"metadata": pod["metadata"] | marks}


def test_a_member_that_succeeds_just_ahead_of_its_preemption_counts_and_keeps_its_pod():
    array = Array()
    pod = array.start()
    array.decide(PREEMPTED)
    assert list(array.state.cleanup.deletions.graceful.values()) == [pod]
    array.see(exited(pod))
    assert array.state.verdict is True
    assert not array.state.cleanup.deletions.graceful
    array.see(exited(pod), gone=True)
    assert array.tally.counts[End.SUCCEEDED] == 1
    assert not array.queue.claims


def test_a_success_that_comes_with_the_eviction_is_heard_first():
    array = Array()
    pod = array.start()
    array.state.inbox.append((exited(pod), False))
    array.decide(PREEMPTED)
    assert array.state.verdict is True
    assert not array.state.cleanup.deletions.graceful


@pytest.mark.parametrize("code", [0, 143])
@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("grace", [30, 0], ids=["in its grace period", "after it"])
def test_the_exit_of_a_preempted_member_is_no_verdict_and_spends_nothing(code, restart, grace):
    array = Array()
    stopped = deleted(exited(array.start(), code, at=AFTER), grace)
    array.decide(PREEMPTED)
    if restart:
        array = array.restarted(stopped)
    else:
        array.see(stopped)
    assert [claim.stage for claim in array.queue.claims.values()] == [Stage.RELEASING]
    array.see(stopped, gone=True)
    assert array.tally.failures(0) == (0, 0)
    assert array.next_in_line() == (0, 0)


def test_a_clean_exit_on_someone_elses_deletion_is_a_failure_of_the_system():
    array = Array()
    array.see(deleted(exited(array.start(), at=AFTER), grace=0))
    assert array.tally.failures(0) == (0, 1)


def test_a_success_counts_although_its_pod_was_deleted_afterwards():
    array = Array()
    array.see(deleted(exited(array.start(), at=BEFORE), grace=0))
    assert array.state.verdict is True


def test_a_member_that_is_preempted_before_it_has_a_pod_queues_again():
    array = Array()
    array.decide(Admit())
    array.decide(PREEMPTED)
    assert array.next_in_line() == (0, 0)
    assert array.state.cleanup.due_at(NOW) is None


def test_the_eviction_of_a_member_that_has_just_failed_is_not_counted():
    array = Array(retries=1)
    array.see(exited(array.start(), 1))
    array.decide(PREEMPTED)
    assert array.state.members.pods.requeues == [RequeueReason.FAILURE]


async def test_a_preempted_pod_that_will_not_go_is_forced():
    array, requests = Array(settings={"forceDeletionAfter": "60s"}), []

    async def delete(pod, *, missing_ok, grace_period=None):
        requests.append((pod, grace_period))

    pod, client = array.start(), SimpleNamespace(delete=delete, patch=AsyncMock())
    array.decide(PREEMPTED)
    await array.state.cleanup.run(client, NOW + 59, lambda pods: True)
    assert (requests, array.state.cleanup.due_at(NOW + 59)) == ([(pod, None)], NOW + 60)
    await array.state.cleanup.run(client, NOW + 60, lambda pods: True)
    assert (requests[1:], array.state.cleanup.due_at(NOW + 60)) == ([(pod, 0)], None)


def test_a_success_that_comes_after_the_timeout_changes_nothing():
    array = Array(timeout="10s", retries=1)
    pod = array.start()
    array.advance(NOW + 11)
    array.save()
    array.see(exited(pod))
    assert array.tally.failures(0) == (1, 0)
    assert array.state.cleanup.deletions.graceful


def test_a_member_has_all_of_its_timeout_although_our_clock_is_a_day_ahead():
    array = Array(timeout="10s", retries=1)
    array.start(created="2025-12-31T00:00:00Z")
    array.advance(NOW + 10)
    assert array.tally.failures(0) == (0, 0)
    array.advance(NOW + 11)
    assert array.tally.failures(0) == (1, 0)


def test_after_a_restart_a_retry_waits_for_the_pod_that_was_judged():
    array = Array(timeout="10s", retries=1)
    pod = array.start()
    array.advance(NOW + 11)
    array = array.restarted(pod)
    array.save()
    assert array.members[0].state is MemberState.STOPPING
    assert list(array.state.cleanup.deletions.graceful.values()) == [pod]
    array.see(pod, gone=True)
    assert array.next_in_line() == (1, 0)


def test_each_refusal_doubles_the_pause():
    array, waits = Array(settings={"systemRetries": 7}), []
    for _ in range(7):
        array.decide(Admit())
        array.state.record_result(array.members[0], REFUSED, NOW)
        array.save()
        waits.append(array.next_in_line())
    assert waits == list(enumerate([0, 1, 2, 4, 8, 16, 32], start=1))


def test_a_stranded_member_remembers_the_node_and_pauses_ever_longer():
    array = Array(retries=1)
    for pause, refused in ((0, None), (1, ["planned"]), (2, ["planned"]), (4, ["planned"])):
        pod = array.start()
        assert array.members[0].queue_status.refused_nodes == refused
        array.decide(STRANDED)
        array.see(pod, gone=True)
        assert array.next_in_line() == (0, pause)
    array.see(exited(array.start(), 1))
    array.save()
    assert array.next_in_line() == (1, 8)


def test_the_first_members_are_linked_and_those_that_fail_are_the_last_to_be_dropped():
    array = Array(23)
    pods = [array.start(index) for index in range(23)]
    assert array.linked() == [str(index) for index in range(20)]
    for index in (0, 21):
        array.see(exited(pods[index], 1))
    array.see(exited(pods[20]))
    assert array.linked() == [*map(str, range(2, 20)), "0", "21"]
    restarted = array.restarted(exited(pods[22], 1))
    assert restarted.linked() == [*map(str, range(3, 20)), "0", "21", "22"]


def test_a_retry_has_a_link_of_its_own():
    array = Array(retries=1)
    array.see(exited(array.start(), 1))
    array.save()
    array.start()
    assert array.linked() == ["0", "0-1"]


def packed(data):
    return base64.b64encode(zlib.compress(data)).decode()


def restored(members):
    return Array(3, status={"array": Tally(3).status(3, 0).model_copy(update={"members": members})})


@pytest.mark.parametrize(
    "members",
    ["", "A", "é", "AAAA", packed(bytes(5)), packed(bytes(7)), packed(bytes(10**6))],
    ids=["empty", "not base64", "not ASCII", "not deflated", "short", "long", "huge"],
)
def test_counters_that_cannot_be_unpacked_are_an_error_that_names_their_field(members):
    with pytest.raises(BadSpec, match=r"status\.array\.members .*: submit the Task again"):
        restored(members)


def test_counters_of_the_right_size_are_taken_up():
    array = restored(packed(bytes([End.SUCCEEDED, 1, 0, 0, 2, 0])))
    assert (sorted(array.members), array.tally.failures(1)) == ([1, 2], (1, 2))


def after_successes(count):
    array = Array(count + 1, settings={"array": {"keptSucceeded": 0}})
    for index in range(count):
        array.see(exited(array.start(index)))
    array.save()
    array.state.cleanup.to_release.clear()
    return array


@pytest.mark.parametrize(
    ("ended", "later", "due"),
    [(1, 0, 1), (1, 2, 2), (1, -3600, -3600), (3, 0.5, 1), (4, 0.5, 0.5)],
    ids=["busy", "a pause", "a clock set back", "at the bound", "too many"],
)
def test_ended_pods_are_deleted_in_a_pause_or_once_they_pile_up(monkeypatch, ended, later, due):
    monkeypatch.setattr("reconcilers.task.array.cleanup._MOST_SURPLUS", 3)
    state = after_successes(ended).state
    assert len(state.cleanup.surplus) == ended
    assert state.cleanup.due_at(NOW + later) == NOW + due


def test_ended_pods_that_take_quota_wait_for_no_pause():
    array = after_successes(1)
    array.queue.counted = [array.state.array.task.metadata.namespace]
    assert array.state.cleanup.due_at(NOW) == NOW


def test_a_preemption_waits_for_no_pause():
    array = after_successes(1)
    array.start(1)
    array.decide(PREEMPTED, 1)
    assert array.state.cleanup.due_at(NOW) == NOW
    array.state.cleanup.deletions.graceful.clear()
    array.state.cleanup.to_release.clear()
    assert array.state.cleanup.due_at(NOW) == NOW + 1


def with_finalizer():
    array = Array(settings={"array": {"injectFinalizer": True}})
    return array, array.start()


def test_the_finalizer_stays_until_the_result_is_saved():
    array, pod = with_finalizer()
    array.see(exited(pod))
    assert array.state.cleanup.due_at(NOW) is None
    array.save()
    assert list(array.state.cleanup.to_release.values()) == [exited(pod)]


def test_a_preempted_member_loses_the_finalizer_at_once():
    array, pod = with_finalizer()
    array.decide(PREEMPTED)
    assert list(array.state.cleanup.to_release.values()) == [pod]


@pytest.mark.parametrize(
    ("metadata", "released"),
    [(None, True), ({"deletion_timestamp": DELETED}, True), ({"uid": "new"}, True), ({}, False)],
    ids=["gone", "being deleted", "replaced", "there"],
)
async def test_a_deleted_member_is_released_or_looked_at_again_by_how_its_task_is(
    metadata, released
):
    array, pod = with_finalizer()
    task, patches = array.state.array.task, []

    async def find(kind, name, *, namespace, live=False):
        if not live:  # the cache trails
            return task
        if metadata is not None:
            return task.model_copy(update={"metadata": task.metadata.model_copy(update=metadata)})
        return None

    async def patch(obj, body, type):
        patches.append(body)

    ctx = SimpleNamespace(key=Key("team", "pod"), client=SimpleNamespace(find=find, patch=patch))
    result = await finalizer._release(deleted(pod), ctx)
    removal = {"metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}}
    assert patches == ([removal] if released else [])
    assert bool(result and result.requeue_after) is not released
