"""The AppWrapper as a kind of job: the dispatcher's dealings with the queue."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from controller import Key, Kind
from controller.meta import find_condition
from mappers.labels import ASSIGNED_CLUSTER
from reconcilers.admission import AdmissionSettings, Admit, Claim, Evict, Shape, Stage, Wait
from reconcilers.api.appwrapper import AppWrapper, Role
from reconcilers.api.codes import (
    HEALING,
    KEPT,
    PENDING,
    RequeueReason,
    WrapperState,
    WrapperStep,
)
from reconcilers.api.job import BadSpec, Topology
from reconcilers.appwrapper.demand import digest, shape_of_wrapper
from reconcilers.appwrapper.draft import LONGEST_REASON, WrapperDraft
from reconcilers.appwrapper.items import (
    labelled_objects,
    not_allowed,
    pod_set_numbers,
    topology_of,
    wrapped_items,
)
from reconcilers.appwrapper.lifecycle import LifeCycle
from reconcilers.appwrapper.stopping import follow_owner
from reconcilers.jobs import Adapter, AttemptObjects, JobState
from reconcilers.times import seconds
from reconcilers.workloads import pod_sets, workload_of


class WrapperAdapter(Adapter[AppWrapper, WrapperDraft]):
    kind = AppWrapper
    draft = WrapperDraft

    def __init__(
        self, life_cycle: LifeCycle, settings: AdmissionSettings, allows: Callable[[Kind], bool]
    ) -> None:
        self._life_cycle = life_cycle
        self._settings = settings
        self._allows = allows

    async def advance(self, draft: WrapperDraft) -> float | None:
        wrapper, position = draft.obj, draft.obj.position
        may_stop = self._life_cycle.is_dispatcher and not wrapper.metadata.deletion_timestamp
        # One whose objects exist is observed first, since it may just have finished.
        if may_stop and position[1] != WrapperStep.CREATED:
            follow_owner(draft)
        if draft.obj.position != position:
            return None
        wake = await self._life_cycle.advance(draft)
        if may_stop and draft.obj.position == position:
            follow_owner(draft)
        return wake

    def progress(self, job: AppWrapper) -> object:
        return job.position

    def state(self, job: AppWrapper) -> JobState | None:
        stage = _stage(job) if self._life_cycle.is_dispatcher else None
        status, priority = job.status, job.spec.priority or 0
        if stage is Stage.WAITING:
            if job.asks_to_suspend or job.asks_to_abort:
                return None
            since = seconds(status.requeue_timestamp or job.metadata.creation_timestamp)
            pause = job.requeuing.pause_time_in_seconds if status.requeue_timestamp else 0
            shown = find_condition(status.conditions, PENDING)
            reason = shown.reason if shown and shown.status == "True" else None
            return JobState(job.next_run, stage, since, priority, reason=reason, pause=pause)
        since = _last_moved(job) if stage is Stage.RELEASING else seconds(status.dispatch_timestamp)
        has_objects = status.step == WrapperStep.CREATED
        return stage and JobState(job.run, stage, since, priority, has_objects)

    async def shape(self, job: AppWrapper) -> Shape:
        """Empty for a spec that cannot be read, which then fails its check.

        Also empty after an edit of a running job, which must take nothing that was not admitted.
        """
        if _stage(job) is Stage.WAITING or job.status.resources_digest in (None, digest(job)):
            with suppress(BadSpec):
                return shape_of_wrapper(job, self._settings)
        return Shape()

    def topology(self, job: AppWrapper) -> Topology | None:
        return topology_of(job)

    async def objects(self, job: AppWrapper) -> AttemptObjects:
        shape_of_wrapper(job, self._settings)
        items = wrapped_items(job)
        for item in items:
            if not self._allows(item.kind):
                raise BadSpec(not_allowed(item))
        objects = labelled_objects(job, items)
        return AttemptObjects(
            job.metadata.namespace, objects, [s for obj in objects for s in pod_sets(obj)]
        )

    def fail(self, draft: WrapperDraft, error: BadSpec) -> None:
        """Only a job that waits gets here, and it has nothing to delete."""
        reason = str(error)[:LONGEST_REASON]
        draft.fail_as_dispatcher("Failed", reason)
        draft.warn("Failed", reason)

    def claims(self, job: AppWrapper, claim: Claim) -> list[Claim]:
        status, items = job.status, wrapped_items(job, skip_unusable=True)
        assigned, last = job.metadata.labels.get(ASSIGNED_CLUSTER, ""), status.cluster or ""
        workloads = filter(None, (workload_of(item.template) for item in items))
        endless = claim.stage is Stage.ENDED or any(each.verdict is None for each in workloads)
        if claim.stage is not Stage.WAITING:
            # What MCAD began counts as started, so that a takeover sends nothing back to the queue.
            had_all_pods = find_condition(status.conditions, HEALING) or not status.attempt
            started, ended = (
                claim.started or bool(had_all_pods),
                pod_set_numbers(items, job.endings),
            )
            cluster = last or assigned
            return [replace(claim, started=started, endless=endless, ended=ended, cluster=cluster)]
        has_volumes = any(item.outlives_attempts for item in items)
        claim = replace(
            claim, endless=endless, cluster=assigned, last_cluster=last, has_volumes=has_volumes
        )
        if not status.attempt or job.requeuing.force_deletion_time_in_seconds > 0:
            return [claim]
        # With forcing off, a requeue does not wait for the last attempt's pods to stop.
        stopping = replace(claim, id=Key(claim.id.namespace, job.run), shape=Shape(), cluster=last)
        return [replace(stopping, stage=Stage.RELEASING, since=_last_moved(job)), claim]

    def on_wait(self, draft: WrapperDraft, wait: Wait) -> None:
        _enter_queue(draft)
        shown = find_condition(draft.status.conditions, PENDING)
        message = wait.message_replacing(shown.message if shown else None)
        draft.set_condition(PENDING, True, wait.reason, message)

    def on_admit(self, draft: WrapperDraft, admit: Admit) -> None:
        _enter_queue(draft)
        draft.set_condition(PENDING, False, "Dispatched", "admitted")
        status = draft.status
        status.attempt = (status.attempt or 0) + 1
        status.cluster, status.resources_digest = admit.cluster or None, digest(draft.obj)
        status.ended_items = status.adopted = None
        draft.move(Role.DISPATCHER, WrapperState.RUNNING, WrapperStep.DISPATCHING)

    def on_evict(self, draft: WrapperDraft, evict: Evict) -> None:
        prefix = "stranded: " if evict.reason is RequeueReason.STRANDED else ""
        draft.status.requeue_timestamp = draft.ctx.now()
        reason = prefix + evict.cause
        draft.move(Role.DISPATCHER, WrapperState.RUNNING, WrapperStep.DELETING, reason)

    def on_time_limit(self, draft: WrapperDraft, cause: str) -> None:
        if draft.status.step != WrapperStep.DELETING:
            draft.fail_as_dispatcher("TimeLimitExceeded", cause)
            draft.warn("Failed", cause)


def _enter_queue(draft: WrapperDraft) -> None:
    """A new AppWrapper becomes Pending only with its first decision, which saves a write."""
    if not draft.status.state:
        draft.move(Role.DISPATCHER, WrapperState.PENDING)


def _stage(wrapper: AppWrapper) -> Stage | None:
    """It holds capacity from its dispatch until its step is empty again."""
    state, step = wrapper.position
    is_deleted = wrapper.metadata.deletion_timestamp is not None
    if state in (WrapperState.NEW, WrapperState.PENDING):
        return None if is_deleted else Stage.WAITING
    if step == WrapperStep.IDLE:
        return None
    if is_deleted:
        return Stage.RELEASING
    if step in (WrapperStep.DELETING, WrapperStep.DELETED):
        return Stage.ENDED if find_condition(wrapper.status.conditions, KEPT) else Stage.RELEASING
    return Stage.ADMITTED if state == WrapperState.RUNNING else Stage.ENDED


def _last_moved(wrapper: AppWrapper) -> float:
    return max(wrapper.last_transition_at, seconds(wrapper.metadata.deletion_timestamp))
