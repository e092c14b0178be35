"""The real queue as the scheduler of a replay, with an owner that acts on its decisions at once."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from math import inf

from benchmarks.objects import GPU, team_queue
from benchmarks.trace.jobs import NODE_GPUS, Job
from benchmarks.trace.simulation import Step
from controller import Json, Key, ObjectMeta, Resource
from controller.testing import Node
from mappers.labels import POD_SET, RUN
from reconcilers.admission import (
    AdmissionQueue,
    AdmissionSettings,
    Admit,
    Claim,
    Decision,
    Evict,
    Shape,
    Stage,
    Wait,
    shape_of,
)
from reconcilers.admission.forecast import estimate_starts, line_up
from reconcilers.admission.state import Pausable, T
from reconcilers.api.job import QueueStatus
from reconcilers.jobs import JobState
from reconcilers.jobs.queueing import claim_of, record
from reconcilers.workloads import PodSet

_EPOCH = 1_900_000_000.0  # the trace's time 0, because to the queue a time of 0 means none
_MOST_CYCLES = 1_000  # at one moment; more means that the queue does not settle


@dataclass(slots=True)
class _Stored:
    """What the owner of a job would have stored on it."""

    obj: Resource
    state: JobState
    status: QueueStatus


class Moorage:
    """It has the default settings. Each team is a namespace.

    `guarantees` are GPUs by team. A job's time limit is `limit_factor` times its duration, and 0 is
    none. Of the jobs that cannot start at once, one in `estimate_every` gets an estimate.
    """

    def __init__(
        self,
        nodes: int,
        *,
        guarantees: Mapping[str, int] | None = None,
        limit_factor: float = 0,
        estimate_every: int = 0,
    ) -> None:
        self.estimates: dict[int, float | None] = {}
        """By job, the wait that was predicted as it began."""
        self.reserved_waits: dict[int, float] = {}
        """By job, the wait that its first reservation with a known start has promised."""
        self._limit_factor, self._estimate_every = limit_factor, estimate_every
        self._queue = AdmissionQueue(AdmissionSettings())
        self._claims: dict[int, tuple[Claim, Job]] = {}
        self._stored: dict[int, _Stored] = {}
        self._news: dict[int, Decision] = {}
        self._arrivals: list[int] = []
        self._attempts, self._have_waited = Counter[int](), 0
        for number in range(nodes):
            node = Node(f"node-{number}", gpus=NODE_GPUS).manifest()
            self._queue.set_node(Key.of(node), node)
        for team, gpus in (guarantees or {}).items():
            self._queue.teams.set_queue(Key("", team), team_queue(team, gpus))
        self._queue.start()

    def submit(self, number: int, job: Job) -> None:
        self._arrivals.append(number)
        self._enqueue(number, job, _EPOCH + job.submitted)

    def end(self, number: int) -> None:
        claim, job = self._claims.pop(number)
        del self._stored[number]
        self._queue.drop(claim.id)
        for index in range(job.pods[0]):
            self._queue.set_pod(_pod_key(claim, index), None)

    def decide(self, now: float) -> Step:
        """As in a manager, whatever the owners record calls for another cycle."""
        now += _EPOCH
        started, evicted = set[int](), set[int]()
        for _ in range(_MOST_CYCLES):
            deadline, has_changed = _finish(self._queue.cycle(now)), False
            news, self._news = self._news, {}
            for number, decision in news.items():
                if isinstance(decision, Admit):
                    self._start(number, decision, now)
                    started.add(number)
                elif isinstance(decision, Evict):
                    self._requeue(number, now)
                    (started.remove if number in started else evicted.add)(number)
                elif not isinstance(decision, Wait) or not self._record(number, decision, now):
                    continue
                has_changed = True
            if not has_changed:
                self._sample_estimates(now)
                return Step(started, evicted, deadline - _EPOCH if deadline else inf)
        raise RuntimeError(f"the queue does not settle at second {now - _EPOCH:.0f} of the trace")

    def _enqueue(self, number: int, job: Job, now: float) -> None:
        """Each attempt is a claim of its own, with the job's age."""
        created = datetime.fromtimestamp(_EPOCH + job.submitted, UTC)
        metadata = ObjectMeta(
            name=f"job-{number}", namespace=job.team, uid=f"{number:09}", creation_timestamp=created
        )
        run, limit = f"job-{number}-{self._attempts[number]}", self._limit_factor * job.duration
        self._stored[number] = _Stored(
            Resource(api_version="example.com/v1", kind="Job", metadata=metadata),
            JobState(run, Stage.WAITING, now, time_limit=limit),
            QueueStatus(),
        )
        self._file(number, job)

    def _record(self, number: int, wait: Wait, now: float) -> bool:
        """Returns whether the claim has changed."""
        (claim, job), stored = self._claims[number], self._stored[number]
        if wait.reserved_start:
            self.reserved_waits.setdefault(number, wait.reserved_start - claim.created)
        record(wait, stored.state, stored.status, now)
        return self._file(number, job) != claim

    def _start(self, number: int, admit: Admit, now: float) -> None:
        (claim, job), stored = self._claims[number], self._stored[number]
        assert admit.placement
        record(admit, stored.state, stored.status, now)
        stored.state = stored.state._replace(stage=Stage.ADMITTED, since=now)
        self._file(number, job)
        metadata = {
            "labels": {RUN: claim.id.name, POD_SET: "0"},
            "creationTimestamp": datetime.fromtimestamp(now, UTC).isoformat(),
        }
        for index, node in enumerate(Counter(admit.placement.pod_sets[0].nodes).elements()):
            pod = {"metadata": metadata, "spec": _spec(job.pods[1]) | {"nodeName": node}}
            self._queue.set_pod(_pod_key(claim, index), pod)

    def _requeue(self, number: int, now: float) -> None:
        _, job = self._claims[number]
        self.end(number)
        self._attempts[number] += 1
        self._enqueue(number, job, now)

    def _sample_estimates(self, now: float) -> None:
        arrivals, self._arrivals = self._arrivals, []
        for number in arrivals if self._estimate_every else ():
            if (claim := self._claims[number][0]).stage is Stage.WAITING:
                if self._have_waited % self._estimate_every == 0:
                    start = self._estimated_starts(now).get(claim.id)
                    self.estimates[number] = start and start - now
                self._have_waited += 1

    def _estimated_starts(self, now: float) -> dict[Key, float]:
        queue, state = self._queue, self._queue.state
        queue_of = {
            group.namespace: state.queues.of(group.namespace).name for group in state.waiting
        }
        ordering, groups = queue.policies.ordering(state, now), list(state.waiting.values())
        order = [gang.claim.id for gang in _finish(line_up(ordering, groups, queue_of)).first_gangs]
        return _finish(estimate_starts(queue, order, now))

    def _file(self, number: int, job: Job) -> Claim:
        stored = self._stored[number]
        claim = claim_of(stored.obj, stored.state, stored.status, _shape(*job.pods))
        self._claims[number] = claim, job
        self._queue.put(claim, partial(self._on_decision, number))
        return claim

    def _on_decision(self, number: int, decision: Decision) -> None:
        self._news[number] = decision


def _finish(work: Pausable[T]) -> T:
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: T = end.value
        return result


@cache
def _shape(count: int, gpus: int) -> Shape:
    return shape_of([PodSet({"spec": _spec(gpus)}, count)])


def _spec(gpus: int) -> Json:
    return {"containers": [{"resources": {"limits": {GPU: gpus}}}]}


def _pod_key(claim: Claim, index: int) -> Key:
    return Key(claim.id.namespace, f"{claim.id.name}-{index}")
