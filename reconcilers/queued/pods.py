"""A single pod in the queue, as a gang of one. It waits at its gate."""

from collections.abc import Sequence
from dataclasses import replace

from mappers.labels import POD_SET, RUN
from reconcilers.admission import Admit, Claim, Evict, Stage
from reconcilers.api.codes import RequeueReason
from reconcilers.api.job import BadSpec
from reconcilers.api.queued import QueuedPhase
from reconcilers.jobs import AttemptObjects, JobFramework, JobState
from reconcilers.jobs.logs import Keep
from reconcilers.pods import POD, is_gated, other_gates, watch_pods
from reconcilers.queued.adapter import HOW_TO_RESUME, QueuedAdapter
from reconcilers.queued.draft import PodDraft, QueuedDraft
from reconcilers.queued.models import QueuedJob
from reconcilers.queued.settings import QueuedSettings
from reconcilers.times import seconds
from reconcilers.workloads import PodSet, Progress


class PodAdapter(QueuedAdapter):
    draft = PodDraft

    def __init__(self, jobs: JobFramework, settings: QueuedSettings) -> None:
        super().__init__(jobs, POD, watch_pods(jobs.manager), settings)

    def state(self, job: QueuedJob) -> JobState | None:
        """A pod that got its label after it had left the gate has nothing to wait for."""
        is_let_through = job.status.phase is QueuedPhase.WAITING and not is_gated(job.raw)
        return None if is_let_through else super().state(job)

    async def objects(self, job: QueuedJob) -> AttemptObjects:
        # Admitted now, it could leave that gate at any later time, whoever was next in line.
        if gates := other_gates(job.raw):
            raise BadSpec(f"it also has the scheduling gate {gates[0]['name']}")
        return await super().objects(job)

    def claims(self, job: QueuedJob, claim: Claim) -> list[Claim]:
        is_service = job.spec.get("restartPolicy") == "Always" and not claim.deadline
        return super().claims(job, replace(claim, endless=is_service))

    async def advance(self, draft: QueuedDraft) -> float | None:
        job, record = draft.obj, draft.obj.status
        if job.metadata.deletion_timestamp:
            if record.phase is not QueuedPhase.STOPPING:  # Its owner has deleted it.
                return None
            pod = await draft.ctx.client.find(self._pods, job.key)
            pods = [pod] if pod and pod["metadata"]["uid"] == job.metadata.uid else []
            return await self._force_when_due(draft, pods, seconds(record.since))
        if (state := self.state(job)) is None:
            if job.is_held and is_gated(job.raw):
                record.reason, record.message = None, f"it is suspended; {HOW_TO_RESUME}"
            return None
        if state.stage is Stage.ADMITTED:
            await draft.save()
            return self._watch_pods(draft, [job.raw])
        if state.stage is Stage.RELEASING and is_gated(job.raw):
            self._requeue(draft)
        elif state.stage is Stage.RELEASING:  # Past its gate, a pod cannot be made to wait again.
            await draft.save()
            pod = await draft.ctx.client.find(self._pods, job.key)
            if draft.save_logs([pod] if pod else [], Keep.NONE):
                await draft.ctx.client.delete(job, missing_ok=True)
        return None

    def on_admit(self, draft: QueuedDraft, admit: Admit) -> None:
        """Once it has these labels it is the gang's pod, and its gate is opened like any other."""
        super().on_admit(draft, admit)
        draft.edit()["metadata"]["labels"] |= {RUN: draft.obj.run, POD_SET: "0"}

    def on_time_limit(self, draft: QueuedDraft, cause: str) -> None:
        self.on_evict(draft, Evict(RequeueReason.FAILURE, cause))
        draft.warn("TimeLimitExceeded", cause)

    def _pod_sets(self, job: QueuedJob) -> Sequence[PodSet]:
        return [PodSet(job.raw, 1, is_pod=True, exists=True)]

    def _progress(self, job: QueuedJob) -> tuple[Sequence[Progress], Sequence[int]]:
        return [Progress(1, 1)], [1]
