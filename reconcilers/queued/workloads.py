"""A Job, JobSet, RayJob, PyTorchJob or MPIJob in the queue. We only suspend and resume it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from controller import Event, Json, Key, Kind, Watch
from controller.errors import BadRequest, Forbidden, Invalid
from mappers.labels import POD_SET, QUEUED, RUN, SUSPENDED
from reconcilers.admission import Admit, Evict
from reconcilers.api import queued
from reconcilers.api.codes import RequeueReason
from reconcilers.api.job import BadSpec
from reconcilers.api.queued import QueuedPhase
from reconcilers.copies import json_copy
from reconcilers.jobs import JobFramework
from reconcilers.jobs.backoff import note_end, pause_in_words
from reconcilers.jobs.obstacles import LONGEST_QUOTE
from reconcilers.queued import marks
from reconcilers.queued.adapter import (
    BY_RUN,
    HOW_TO_RESUME,
    QueuedAdapter,
    changes_health,
    is_stopping,
    runs_of,
)
from reconcilers.queued.draft import QueuedDraft, WorkloadDraft
from reconcilers.queued.models import QueuedJob
from reconcilers.queued.settings import QueuedSettings
from reconcilers.resources import gpus_of
from reconcilers.times import seconds
from reconcilers.workloads import (
    PodSet,
    Progress,
    is_suspended,
    pod_sets,
    progress_of,
    set_suspended,
    verdict_of,
)


class WorkloadAdapter(QueuedAdapter):
    draft = WorkloadDraft

    def __init__(self, jobs: JobFramework, kind: Kind, settings: QueuedSettings) -> None:
        source = jobs.manager.watch(kind, labels={QUEUED: "true"}, optional=True)
        super().__init__(jobs, kind, source, settings)
        self._by_run: dict[str, Key] = {}
        self._remaining: dict[Key, list[int]] = {}
        """How many pods of each set an admitted job may still run. It never rises, since others may
        have been given that capacity."""
        source.subscribe(self._index)

    def watches(self) -> list[Watch]:
        return [Watch(self._pods, self._owners, when=[changes_health])]

    def is_news(self, event: Event) -> bool:
        """Most changes are its controller's, to counts in the status that we do not read."""
        if event.old is None or event.new is None or event.replayed:
            return True
        before, after = map(_what_we_read, (event.old, event.new))
        return before != after

    async def advance(self, draft: QueuedDraft) -> float | None:
        job, phase = draft.obj, draft.obj.status.phase
        if job.metadata.deletion_timestamp:
            return await self._end_deleted(draft)
        if self.state(job) is None and not job.is_held:
            return None
        if phase is QueuedPhase.STOPPING:
            return await self._stop(draft)
        if phase is QueuedPhase.ADMITTED:
            return await self._run(draft) if self.state(job) else None
        if not is_suspended(job.raw):  # Only an administrator gets that past the policy.
            self._suspend(draft, "it was resumed ahead of its turn")
        elif job.is_held and not (job.status.message or "").endswith(HOW_TO_RESUME):
            job.status.reason, job.status.message = None, f"it is suspended; {HOW_TO_RESUME}"
        return None

    def on_admit(self, draft: QueuedDraft, admit: Admit) -> None:
        job, sets = draft.obj, self._pod_sets(draft.obj)
        record, raw = job.status, draft.edit()
        super().on_admit(draft, admit)
        record.pods = [each.count for each in sets]
        record.gpus = [gpus_of(each.spec) for each in sets]
        marks.remove_domain(raw, record.selector_keys or ())
        domain = (admit.placement and admit.placement.node_selector) or {}
        record.selector_keys = marks.mark_admitted(raw, job.run, domain) or None
        set_suspended(raw, False)

    def on_evict(self, draft: QueuedDraft, evict: Evict) -> None:
        super().on_evict(draft, evict)
        set_suspended(draft.edit(), True)

    def on_time_limit(self, draft: QueuedDraft, cause: str) -> None:
        """Back in the queue, a job that keeps no checkpoints would start over for ever."""
        self._hold(draft, cause)
        draft.warn("TimeLimitExceeded", cause)

    def forget(self, key: Key) -> None:
        super().forget(key)
        self._remaining.pop(key, None)

    async def _run(self, draft: QueuedDraft) -> float | None:
        job, record = draft.obj, draft.obj.status
        if job.is_held or is_suspended(job.raw):
            self._hold(draft, "it is suspended")
            return None
        if self._has_shrunk(job):
            record.remaining_pods = list(self._progress(job)[1])
        try:
            await draft.save()
        except (BadRequest, Forbidden, Invalid) as error:
            draft.undo_edits()
            if not is_suspended(job.raw):
                raise
            note_end(record, RequeueReason.NOT_STARTED, 0.0)
            cause = f"it cannot be resumed: {str(error)[:LONGEST_QUOTE]}"
            record.message, record.attempt = cause + pause_in_words(record), record.attempt - 1
            self._requeue(draft)
            return None
        return self._watch_pods(draft, await self._pods_of(draft))

    async def _stop(self, draft: QueuedDraft) -> float | None:
        """Its controller deletes the pods. We do only if they outlast the deadline."""

        async def stopping() -> list[Json]:
            return list(filter(is_stopping, await self._pods_of(draft)))

        if not is_suspended(draft.obj.raw):
            set_suspended(draft.edit(), True)
        # The suspension is one write with the record of the eviction, so it cannot wait for this.
        draft.save_logs(await stopping())
        await draft.save()
        if not (left := await stopping()):
            self._requeue(draft)
        elif state := self.state(draft.obj):
            return await self._force_when_due(draft, left, state.since)
        return None

    async def _end_deleted(self, draft: QueuedDraft) -> float | None:
        """While a finalizer keeps a deleted job, its controller ignores it, and its pods run on."""
        job = draft.obj
        if job.status.phase is QueuedPhase.WAITING:
            return None
        # A pod that has no owner was orphaned on purpose.
        pods = [pod for pod in await self._pods_of(draft) if pod["metadata"].get("ownerReferences")]
        return await self._force_when_due(draft, pods, seconds(job.metadata.deletion_timestamp))

    def _suspend(self, draft: QueuedDraft, cause: str) -> None:
        draft.obj.status.has_preempted = None
        draft.move(QueuedPhase.STOPPING, cause)
        set_suspended(draft.edit(), True)

    def _hold(self, draft: QueuedDraft, cause: str) -> None:
        self._suspend(draft, f"{cause}; {HOW_TO_RESUME}")
        draft.obj.metadata.annotations[SUSPENDED] = "true"

    def _pod_sets(self, job: QueuedJob) -> Sequence[PodSet]:
        record = job.status
        if record.phase is QueuedPhase.WAITING:
            return _pod_sets_to_admit(job)
        sets = _readable_pod_sets(job)
        # A job that was edited must take nothing that was not admitted.
        with suppress(ValueError):
            if [gpus_of(each.spec) for each in sets] == record.gpus:
                return [replace(s, count=n) for s, n in zip(sets, record.pods or (), strict=True)]
        return ()

    def _progress(self, job: QueuedJob) -> tuple[Sequence[Progress], Sequence[int]]:
        record, progress = job.status, progress_of(job.raw) or ()
        remaining = self._remaining.get(job.key) or record.remaining_pods or record.pods or []
        if record.phase is QueuedPhase.ADMITTED and len(progress) == len(remaining):
            remaining = [
                min(n, each.remaining) for n, each in zip(remaining, progress, strict=True)
            ]
            self._remaining[job.key] = remaining
        return progress, remaining

    def _has_shrunk(self, job: QueuedJob) -> bool:
        """Whether an edit has left it fewer pods than are on record.

        Pods that end need no write, because its status will always say so.
        """
        counts = (each.count for each in _readable_pod_sets(job))
        on_record = job.status.remaining_pods or job.status.pods or ()
        return any(count < stored for count, stored in zip(counts, on_record, strict=False))

    async def _pods_of(self, draft: QueuedDraft) -> list[Json]:
        namespace, index = draft.obj.metadata.namespace, (BY_RUN, draft.obj.run)
        return await draft.ctx.client.list(self._pods, namespace=namespace, index=index)

    def _index(self, event: Event) -> None:
        """An update keeps the UID, since a job that was replaced comes as two events."""
        if event.new is None and event.old:
            self._by_run.pop(queued.run_of_job(event.old["metadata"]["uid"]), None)
        elif event.type == "create" and event.new:
            self._by_run[queued.run_of_job(event.new["metadata"]["uid"])] = event.key

    def _owners(self, pod: Json) -> list[Key]:
        return [self._by_run[run] for run in runs_of(pod) if run in self._by_run]


def _what_we_read(job: Json) -> object:
    metadata = job["metadata"] | {"resourceVersion": ""}
    return metadata, verdict_of(job).outcome, progress_of(job)


def _readable_pod_sets(job: QueuedJob) -> list[PodSet]:
    """Its CRD may allow an edit that makes no sense, and the job must still be preempted."""
    try:
        return pod_sets(job.raw)
    except ValueError:
        return []


def _pod_sets_to_admit(job: QueuedJob) -> Sequence[PodSet]:
    """What is left to run, free of the last attempt's domain. Raises `BadSpec`."""
    raw = job.raw | {"spec": json_copy(job.spec)}
    try:
        marks.remove_domain(raw, job.status.selector_keys or ())
        sets = pod_sets(raw)
    except ValueError as error:
        raise BadSpec(str(error)) from None
    for each in sets:
        if each.spec.get("nodeName"):
            raise BadSpec(queued.NO_NODE_NAME)
        # Without these, jobs that are alike share one shape, and one dry run.
        for label in (QUEUED, RUN, POD_SET, *dict(each.added_labels)):
            each.metadata("labels").pop(label, None)
    set_suspended(raw, False)
    progress = progress_of(raw) or [Progress(each.count, 0) for each in sets]
    return [
        replace(s, count=min(s.count, p.remaining)) for s, p in zip(sets, progress, strict=True)
    ]
