"""Saves a queued job's record in one write with the change that it tells of."""

from abc import abstractmethod

from controller import Json, Kind
from controller.errors import Conflict, Invalid, NotFound
from reconcilers.api.queued import QueuedPhase
from reconcilers.copies import json_copy
from reconcilers.jobs import Draft
from reconcilers.queued.models import QueuedJob
from reconcilers.workloads import UNSTARTED, has_fixed_template


class QueuedDraft(Draft[QueuedJob]):
    """Call `edit` before you change the job's spec, labels or annotations in place."""

    _stored: Json | None = None

    def edit(self) -> Json:
        """The job, as `reconcilers.workloads` takes it."""
        self._stored = self._stored or json_copy(self.obj.raw)
        return self.obj.raw

    def undo_edits(self) -> None:
        """After the server has refused them. What was to be counted or told is forgotten too."""
        self._once_saved.clear()
        if stored := self._stored:
            self.obj.spec, self._stored = stored["spec"], None
            self.obj.metadata.annotations = stored["metadata"]["annotations"]

    def move(self, phase: QueuedPhase, message: str | None = None) -> None:
        record = self.obj.status
        record.phase, record.since, record.message = phase, self.ctx.now(), message
        record.reason = None

    async def _write(self, wanted: Json) -> None:
        if self._stored or wanted != self._saved:
            self.obj.follow(await self._send(self._stored or self.obj.raw))
            self._stored, self._saved = None, wanted

    @abstractmethod
    async def _send(self, stored: Json) -> Json:
        """Write the record, and whatever differs from `stored`. Raises `Conflict`."""


class PodDraft(QueuedDraft):
    async def _send(self, stored: Json) -> Json:
        annotations = self.obj.status.to_annotations()
        marks = {"labels": self.obj.metadata.labels, "annotations": annotations}
        return await self._patch({"metadata": marks})


class WorkloadDraft(QueuedDraft):
    """Its writes are conditional on all but the status.

    A job's controller writes that just after each change, so a write that was conditional on the
    resource version would fail about as often as not.
    """

    async def _send(self, stored: Json) -> Json:
        job, client = self.obj, self.ctx.client
        if stored["spec"].get("template") != job.spec.get("template") and has_fixed_template(
            stored
        ):
            await self._patch(UNSTARTED, "status")
        expected = {
            "uid": job.metadata.uid,
            "generation": job.metadata.generation,
            "annotations": stored["metadata"]["annotations"] or None,
        }
        annotations = job.metadata.annotations | job.status.to_annotations()
        values = {"/metadata/annotations": {k: v for k, v in annotations.items() if v is not None}}
        if stored["spec"] != job.spec:
            values["/spec"] = job.spec
        patch = [{"op": "test", "path": f"/metadata/{k}", "value": v} for k, v in expected.items()]
        patch += ({"op": "add", "path": path, "value": value} for path, value in values.items())
        try:
            return await client.patch(self._target(), patch)
        except (Invalid, NotFound):  # The server does not say whether a test has failed.
            found = await client.find(Kind(job.api_version, job.kind), job.key, live=True)
            if found and all(found["metadata"].get(k) == v for k, v in expected.items()):
                raise
            raise Conflict(f"{job.kind} {job.key} has changed", code=409) from None
