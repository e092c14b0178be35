"""A pod set whose pods start and end one by one, each as a gang of one in its job's place."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from controller import Key, Resource
from reconcilers.admission import Admit, AnyQueue, Decision, Evict, Extension, Shape, Stage, Wait
from reconcilers.api.codes import RequeueReason, WaitReason
from reconcilers.api.job import QueueStatus
from reconcilers.jobs.adapter import JobState
from reconcilers.jobs.backoff import LASTING_S, note_end, pause_before_next, pause_in_words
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
        self._priority, self._stated, self._is_checked = 0, 0.0, False
        self.time_limit = status_of(job).time_limit_seconds
        """The one that its last pod was admitted with. A restart gives it to all that run."""
        self._hold, self._may_preempt = status_of(job).hold_timestamp, status_of(job).may_preempt
        self._reserved_start = status_of(job).reserved_start
        self._not_started = QueueStatus()  # the back-off of all pods, after one could not start
        self.paused_at = self._paused_until = 0.0
        self.wait: Wait | None = None
        """Why its pods wait, unless one has been admitted since."""
        self._extensions: dict[int, Extension] = {}
        self.requeues: list[RequeueReason] = []
        """To be counted once the job is saved."""

    @property
    def ended_pods_use_quota(self) -> bool:
        return self._queue.charges_ended_pods(self._job.metadata.namespace)

    @property
    def extension(self) -> Extension | None:
        """The answer to a raise of the time limit. It is a refusal if any pod has had one."""
        return max(self._extensions.values(), key=lambda each: bool(each.refusal), default=None)

    def update(self, priority: int, time_limit: float, *, is_checked: bool) -> None:
        """These are the job's, and hold for all of its pods."""
        if time_limit != self._stated:
            self._extensions.clear()
        if (priority, time_limit, is_checked) != (self._priority, self._stated, self._is_checked):
            self._priority, self._stated, self._is_checked = priority, time_limit, is_checked
            self._file_all()

    def note_start(self) -> None:
        """A pod is running, so whatever kept others from starting is no reason to pause."""
        self._not_started.early_failures = None

    def note_suspension(self) -> None:
        self._hold = self._reserved_start = None

    def note_end(self, status: QueueStatus, reason: RequeueReason | None, ran_for: float) -> None:
        """For a pod that has ended by itself. With no reason, it has succeeded."""
        if reason:
            note_end(status, reason, ran_for)
        # One pod shows whether the job can work, or else each of them would preempt once.
        if reason is None or ran_for >= LASTING_S:
            self._set_may_preempt(None)
        else:
            self._follow_may_preempt(status)

    def pause(self, cause: str, now: float) -> None:
        """A pod could not start, and the others are like it. Those of one wave count once."""
        if now >= self._paused_until:
            note_end(self._not_started, RequeueReason.NOT_STARTED, 0.0)
            self.paused_at, self._paused_until = now, now + pause_before_next(self._not_started)
            self._file_all()
        cause += pause_in_words(self._not_started)
        self.wait = Wait(WaitReason.REQUEUED, cause, "it will try again")

    def put(self, index: int, pod: ElasticPod | None) -> None:
        before = self._pods.pop(index, None)
        if before and not (pod and pod.state.run == before.state.run):
            self._queue.drop(self._id(before))
            self._extensions.pop(index, None)
        if pod:
            self._pods[index] = pod
            self._file(index, pod)

    def take_decisions(self, now: float) -> Iterator[tuple[int, Admit | Evict]]:
        """The caller must `put` the pod's next stage."""
        while self._decided:
            pod = self._pods.get(index := self._decided.pop())
            decision = self._queue.decision(self._id(pod)) if pod else None
            if pod and record(decision, pod.state, pod.status, now):
                match decision:
                    case Wait():
                        self.wait = decision
                        if decision.holding_since:
                            self._hold = pod.status.hold_timestamp
                            self._reserved_start = pod.status.reserved_start
                            self._file(index, pod)
                    case Admit():
                        self.wait = self._hold = self._reserved_start = None
                        self.time_limit = pod.status.time_limit_seconds
                        yield index, decision
                    case Extension():
                        self._extensions[index] = decision
                        # A restart gives every pod this limit, and must not take time from one.
                        if not decision.refusal:
                            self.time_limit = pod.status.time_limit_seconds
                        self._file(index, pod)
                    case Evict():
                        self._follow_may_preempt(pod.status)
                        if decision.reason is RequeueReason.NOT_STARTED:
                            self.pause(decision.cause, now)
                        yield index, decision

    def before_save(self, draft: Draft[Any], metrics: JobMetrics) -> None:
        """Put the hold in the job's status, and count the requeues once that is saved."""

        def count() -> None:
            while self.requeues:
                metrics.requeued(ARRAY_MEMBER, self.requeues.pop())

        status = status_of(draft.obj)
        status.hold_timestamp, status.may_preempt = self._hold, self._may_preempt
        status.time_limit_seconds, status.reserved_start = self.time_limit, self._reserved_start
        draft.once_saved(count)

    def _follow_may_preempt(self, status: QueueStatus) -> None:
        """What one pod has lost, the job has."""
        if status.may_preempt is False:
            status.may_preempt = None
            self._set_may_preempt(False)

    def _set_may_preempt(self, value: bool | None) -> None:
        if value != self._may_preempt:
            self._may_preempt = value
            self._file_all()

    def _file_all(self) -> None:
        for index, pod in self._pods.items():
            self._file(index, pod)

    def _id(self, pod: ElasticPod) -> Key:
        return Key(self._job.metadata.namespace, pod.state.run)

    def _file(self, index: int, pod: ElasticPod) -> None:
        state = pod.state._replace(priority=self._priority, time_limit=self._stated)
        # A hold is the job's, so that it does not begin anew with each pod.
        pod.status.hold_timestamp = self._hold if state.stage is Stage.WAITING else None
        pod.status.reserved_start = pod.status.hold_timestamp and self._reserved_start
        claim = claim_of(self._job, state, pod.status, pod.shape)
        may_preempt = self._is_checked and self._may_preempt is not False
        claim = replace(claim, may_preempt=may_preempt)
        if state.stage is Stage.WAITING and claim.not_before < self._paused_until:
            claim = replace(claim, not_before=self._paused_until)
        self._queue.put(claim, partial(self._on_decision, index))

    def _on_decision(self, index: int, decision: Decision) -> None:
        self._decided.add(index)
        self._wake(decision)
