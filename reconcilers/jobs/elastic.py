"""A pod set whose pods start and end one by one, each as a gang of one in its job's place."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from controller import Key, Resource
from reconcilers.admission import Admit, AnyQueue, Decision, Evict, Shape, Stage, Wait
from reconcilers.api.codes import RequeueReason
from reconcilers.api.job import QueueStatus
from reconcilers.jobs.adapter import JobState
from reconcilers.jobs.draft import Draft, status_of
from reconcilers.jobs.metrics import ARRAY_MEMBER, JobMetrics
from reconcilers.jobs.queueing import claim_of, record


class ElasticPod(NamedTuple):
    state: JobState
    shape: Shape
    status: QueueStatus
    """The pod's own, which is not stored. Pass it on to the next attempt of its index."""


class ElasticPodSet:
    def __init__(self, queue: AnyQueue, job: Resource, wake: Callable[[Decision], None]) -> None:
        self._queue = queue
        self._job = job
        self._wake = wake
        self._pods: dict[int, ElasticPod] = {}
        self._decided: set[int] = set()
        self._priority, self._is_checked = 0, False
        self._hold = status_of(job).hold_timestamp
        self.wait: Wait | None = None
        """Why its pods wait, unless one has been admitted since."""
        self.requeues: list[RequeueReason] = []
        """To be counted once the job is saved."""

    @property
    def ended_pods_use_quota(self) -> bool:
        return self._queue.charges_ended_pods(self._job.metadata.namespace)

    def update(self, priority: int, *, is_checked: bool) -> None:
        """These are the job's, and hold for all of its pods."""
        if (priority, is_checked) != (self._priority, self._is_checked):
            self._priority, self._is_checked = priority, is_checked
            for index, pod in self._pods.items():
                self._file(index, pod)

    def put(self, index: int, pod: ElasticPod | None) -> None:
        before = self._pods.pop(index, None)
        if before and not (pod and pod.state.run == before.state.run):
            self._queue.drop(self._id(before))
        if pod:
            self._pods[index] = pod
            self._file(index, pod)

    def take_decisions(self) -> Iterator[tuple[int, Admit | Evict]]:
        """The caller must `put` the pod's next stage."""
        while self._decided:
            pod = self._pods.get(index := self._decided.pop())
            decision = self._queue.decision(self._id(pod)) if pod else None
            if pod and record(decision, pod.state.stage, pod.status):
                match decision:
                    case Wait():
                        self.wait = decision
                        if decision.holding_since:
                            self._hold = pod.status.hold_timestamp
                            self._file(index, pod)
                    case Admit():
                        self.wait = self._hold = None
                        yield index, decision
                    case Evict():
                        yield index, decision

    def before_save(self, draft: Draft[Any], metrics: JobMetrics) -> None:
        """Put the hold in the job's status, and count the requeues once that is saved."""

        def count() -> None:
            while self.requeues:
                metrics.requeued(ARRAY_MEMBER, self.requeues.pop())

        status_of(draft.obj).hold_timestamp = self._hold
        draft.once_saved(count)

    def _id(self, pod: ElasticPod) -> Key:
        return Key(self._job.metadata.namespace, pod.state.run)

    def _file(self, index: int, pod: ElasticPod) -> None:
        state = pod.state._replace(priority=self._priority, is_checked=self._is_checked)
        # A hold is the job's, so that it does not begin anew with each pod.
        pod.status.hold_timestamp = self._hold if state.stage is Stage.WAITING else None
        claim = claim_of(self._job, state, pod.status, pod.shape)
        self._queue.put(claim, partial(self._on_decision, index))

    def _on_decision(self, index: int, decision: Decision) -> None:
        self._decided.add(index)
        self._wake(decision)
