"""What all kinds of queued job have in common: the life of their admission record."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from controller import Event, Informer, Json, Key, Kind, Watch
from mappers.labels import QUEUED, RUN, SUSPENDED, labels_of
from reconcilers.admission import Admit, Claim, Evict, Shape, Stage, Wait, shape_of
from reconcilers.api import queued
from reconcilers.api.codes import RequeueReason, WaitReason
from reconcilers.api.job import BadSpec
from reconcilers.api.queued import QueuedPhase
from reconcilers.jobs import Adapter, AttemptObjects, JobFramework, JobState
from reconcilers.jobs.backoff import note_end, pause_in_words
from reconcilers.jobs.teardown import delete_all
from reconcilers.pods import has_ended, is_terminating, is_warming_up, phase, watch_pods
from reconcilers.queued.draft import QueuedDraft
from reconcilers.queued.health import awaits_autoscaler, shortage
from reconcilers.queued.models import MODELS, QueuedJob
from reconcilers.queued.settings import QueuedSettings
from reconcilers.times import seconds
from reconcilers.workloads import PodSet, Progress

BY_RUN = "queued-run"
_STAGES = {
    QueuedPhase.WAITING: Stage.WAITING,
    QueuedPhase.ADMITTED: Stage.ADMITTED,
    QueuedPhase.STOPPING: Stage.RELEASING,
}
HOW_TO_RESUME = f"remove the annotation {SUSPENDED} to put it back in the queue"


class QueuedAdapter(Adapter[QueuedJob, QueuedDraft]):
    source: Informer

    def __init__(
        self, jobs: JobFramework, kind: Kind, source: Informer, settings: QueuedSettings
    ) -> None:
        self.kind, self.source, self.serves = MODELS[kind], source, queued.is_queued
        self._settings, self._metrics, self._queue = settings, jobs.metrics, jobs.queue
        self._pods = watch_pods(jobs.manager)
        self._short_since: dict[Key, float] = {}
        """Since when a job has lacked pods. A restart gives it its full time again."""

    def watches(self) -> list[Watch]:
        return []

    @abstractmethod
    def _pod_sets(self, job: QueuedJob) -> Sequence[PodSet]:
        """Of its current attempt. May raise `BadSpec`."""

    @abstractmethod
    def _progress(self, job: QueuedJob) -> tuple[Sequence[Progress], Sequence[int]]:
        """Of an admitted job, with how many pods of each set may still run."""

    def state(self, job: QueuedJob) -> JobState | None:
        record, stage = job.status, _STAGES[job.status.phase]
        if job.metadata.deletion_timestamp:
            if stage is Stage.WAITING:
                return None
            stage = Stage.RELEASING
        elif job.has_finished or (stage is Stage.WAITING and job.is_held):
            return None
        return JobState(
            job.run,
            stage,
            seconds(record.since or job.metadata.creation_timestamp),
            queued.priority_of(job.raw) or 0,
            has_objects=stage is Stage.ADMITTED,
            reason=record.reason,
        )

    async def shape(self, job: QueuedJob) -> Shape:
        return self._demand(job)[1]

    async def objects(self, job: QueuedJob) -> AttemptObjects:
        job.check_priority()
        self.time_limit(job)
        return AttemptObjects(job.metadata.namespace, pod_sets=self._demand(job)[0])

    def claims(self, job: QueuedJob, claim: Claim) -> list[Claim]:
        if claim.stage is Stage.WAITING:
            job.check_priority()
            return [claim]
        return [replace(claim, at_most=tuple(self._progress(job)[1]))]

    def fail(self, draft: QueuedDraft, error: BadSpec) -> None:
        """We cannot fail another controller's job, so it waits to be corrected."""
        self.on_wait(draft, Wait(WaitReason.REFUSED, str(error), "it goes on once that is mended"))

    def on_wait(self, draft: QueuedDraft, wait: Wait) -> None:
        record = draft.obj.status
        record.reason, record.message = wait.reason, wait.message_replacing(record.message)

    def on_admit(self, draft: QueuedDraft, admit: Admit) -> None:
        draft.obj.status.attempt += 1
        draft.move(QueuedPhase.ADMITTED)

    def on_evict(self, draft: QueuedDraft, evict: Evict) -> None:
        draft.move(QueuedPhase.STOPPING, evict.cause + pause_in_words(draft.obj.status))

    def forget(self, key: Key) -> None:
        self._short_since.pop(key, None)

    def _demand(self, job: QueuedJob) -> tuple[Sequence[PodSet], Shape]:
        """Raises `BadSpec` unless the pod sets have a shape."""
        try:
            return (sets := self._pod_sets(job)), shape_of(sets)
        except ValueError as error:
            raise BadSpec(str(error)) from None

    def _requeue(self, draft: QueuedDraft) -> None:
        """It keeps the message of why it was stopped, until the queue has a newer one."""
        self.forget(draft.obj.key)
        record = draft.obj.status
        draft.move(QueuedPhase.WAITING, record.message)
        record.reason, record.placement, record.deadline = WaitReason.REQUEUED, None, None

    async def _force_when_due(
        self, draft: QueuedDraft, pods: Sequence[Json], since: float
    ) -> float | None:
        """Delete by force the pods that outlast their time to stop. Returns when that would be."""
        patience, left = self._settings.force_deletion_after, list(filter(is_stopping, pods))
        if not (patience and left):
            return None
        if draft.now < since + patience:
            return since + patience
        # Not every change to a pod wakes the job, so a conflict might never be tried again.
        if draft.save_logs(left):
            await delete_all(draft.ctx.client, left, force=True, if_unchanged=False)
        return None

    def _watch_pods(self, draft: QueuedDraft, pods: Sequence[Json]) -> float | None:
        """Give the capacity back if pods are missing for too long. Returns when that would be."""
        job, settings = draft.obj, self._settings
        awaits_nodes = self._queue.settings.fit == "off" and awaits_autoscaler(pods)
        if awaits_nodes or (short := shortage(*self._progress(job), pods)) is None:
            self._short_since.pop(job.key, None)
            return None
        patience = settings.pull_timeout if short.is_warming_up else settings.missing_pods_timeout
        due = self._short_since.setdefault(job.key, draft.now) + patience
        if not patience or draft.now < due:
            return due if patience else None
        reason = RequeueReason.NOT_STARTED
        note_end(job.status, reason, 0.0)
        self.on_evict(draft, Evict(reason, short.cause))
        draft.warn(reason, short.cause)
        draft.once_saved(self._metrics.requeued, job.kind, reason)
        return None


def runs_of(pod: Json) -> list[str]:
    """The index `BY_RUN` of pods."""
    labels = labels_of(pod)
    return [labels[RUN]] if QUEUED in labels and RUN in labels else []


def changes_health(event: Event) -> bool:
    """Whether a queued job's pod has changed in a way that the job has to look at."""
    if not any(map(runs_of, event.states)):
        return False
    if event.old is None or event.new is None:
        return event.new is None
    before, after = (
        (phase(p), is_terminating(p), is_warming_up(p), awaits_autoscaler([p]))
        for p in event.states
    )
    return before != after


def is_stopping(pod: Json) -> bool:
    """A controller may count a failure if its job is resumed while such a pod is still there."""
    return is_terminating(pod) or not has_ended(pod)
