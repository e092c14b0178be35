"""How the commands show, abort and retry a job that is in the queue because of its label."""

from functools import cached_property

from controller import Client, Json
from controller._yaml import KeyPath
from controller.errors import Error
from mappers.labels import QUEUED, RUN, SUSPENDED, TIME_LIMIT, annotations_of, labels_of
from moorage._copies import clean_copy, put_in_queue
from moorage._jobs import gpus
from moorage._jobs.job import JobView
from moorage._jobs.lines import Row, short_duration, styled_state
from reconcilers.api import queued
from reconcilers.api.summary import JobSummary
from reconcilers.pods import POD
from reconcilers.queued.summary import QueuedState, summarize_queued
from reconcilers.times import seconds
from reconcilers.workloads import set_suspended, true_conditions
from reconcilers.workloads.pod_identity import RAY_SUBMITTER

JOB_NAME = "batch.kubernetes.io/job-name"
_LONGEST_LABEL = 63


class QueuedView(JobView):
    history_title = "Conditions"
    selector = f"{QUEUED}=true"
    abort_outcome = "suspended"

    def __init__(self, obj: Json) -> None:
        super().__init__(obj)
        self.priority = queued.priority_of(obj) or 0

    @staticmethod
    def _summarize(obj: Json) -> JobSummary:
        """A suspended job never goes on by itself, so the commands treat it as one that ended."""
        summary = summarize_queued(obj)
        is_suspended = summary.state == QueuedState.SUSPENDED
        return summary._replace(finished=True) if is_suspended else summary

    @classmethod
    def is_job(cls, obj: Json) -> bool:
        return queued.is_queued(obj)

    @classmethod
    def child_paths(cls, obj: Json) -> list[KeyPath]:
        return []  # Its own schema covers its pod templates.

    @property
    def attempt(self) -> int:
        return self.queue_status.get("attempt") or 0

    @property
    def is_unseen(self) -> bool:
        return self.summary.state == QueuedState.QUEUED and not self.queue_status

    @property
    def pod_selectors(self) -> list[str]:
        return [f"{RUN}={queued.run_of_job(self.uid)}"]

    def count_gpus(self) -> int:
        return gpus.of_workload(self.obj)

    def attempt_of(self, pod: Json) -> int:
        return self.attempt

    @property
    def numbered_attempts(self) -> list[int]:
        return []

    def check_attempt(self) -> None:
        raise Error(f"the pods of the {self} do not record their attempt. Leave out --attempt")

    @property
    def last_error(self) -> str:
        return self.summary.message if self.summary.state == QueuedState.FAILED else ""

    @property
    def is_running(self) -> bool:
        return self.summary.state == QueuedState.RUNNING

    @property
    def started_at(self) -> float:
        return seconds(self.queue_status.get("since"))

    def history(self, now: float) -> list[Row]:
        """Its own controller writes these, and we keep no history of our own."""
        rows: list[Row] = []
        for name, condition in true_conditions(self.obj).items():
            since = seconds(condition.get("lastTransitionTime"))
            age = f"{short_duration(now - since)} ago" if since else "-"
            why = str(condition.get("message") or condition.get("reason") or "")
            rows.append([age, styled_state(name), why.partition("\n")[0]])
        return rows

    def details(self) -> dict[str, str]:
        rows = {"Attempt": self.attempt, "Time limit": annotations_of(self.obj).get(TIME_LIMIT)}
        return {name: str(value) for name, value in rows.items() if value}

    async def abort(self, client: Client) -> None:
        """It also sets `suspend`, so that the pods stop even while no manager runs."""
        patch: Json = {"apiVersion": self.obj["apiVersion"], "kind": self.kind.name}
        set_suspended(patch, True)
        await self._patch(client, patch | {"metadata": {"annotations": {SUSPENDED: "true"}}})

    def retry_spec(self) -> Json:
        return dict(self._copy["spec"])

    def retry_metadata(self) -> Json:
        return dict(self._copy["metadata"])

    @cached_property
    def queue_status(self) -> Json:
        return queued.record_of(self.obj)

    @cached_property
    def _copy(self) -> Json:
        put_in_queue(copy := clean_copy(self.obj))
        return copy


class BatchJobView(QueuedView):
    kind = queued.JOB

    def details(self) -> dict[str, str]:
        succeeded, wanted = self.status.get("succeeded", 0), self.spec.get("completions", 1)
        rows = {
            "Completions": wanted > 1 and f"{succeeded} of {wanted}",
            "Failed pods": self.status.get("failed"),
            "Failed indexes": self.status.get("failedIndexes"),
        }
        return super().details() | {name: str(value) for name, value in rows.items() if value}

    def check_index(self, index: int) -> None:
        if self.spec.get("completionMode") != "Indexed":
            raise Error(f"the {self} is not an Indexed Job. Leave out --index")
        if index >= (size := self.spec["completions"]):
            raise Error(f"the {self} has the indexes 0 to {size - 1}, and --index is {index}")


class JobSetView(QueuedView):
    kind = queued.JOB_SET


class RayJobView(QueuedView):
    """KubeRay's default submitter has none of our labels, but its log is the program's output."""

    kind = queued.RAY_JOB

    @property
    def pod_selectors(self) -> list[str]:
        if len(self.name) > _LONGEST_LABEL:
            return super().pod_selectors
        return [*super().pod_selectors, f"{JOB_NAME}={self.name},!{RUN}"]

    def owns(self, pod: Json) -> bool:
        """A Job that is not the submitter may have the same name."""
        return RUN in labels_of(pod) or pod["spec"]["containers"][0]["name"] == RAY_SUBMITTER


class PyTorchJobView(QueuedView):
    kind = queued.PYTORCH_JOB


class MPIJobView(QueuedView):
    kind = queued.MPI_JOB


class SinglePodView(QueuedView):
    kind = POD

    def history(self, now: float) -> list[Row]:
        return []  # A pod's conditions say less than its state in the list of pods.

    def check_stop(self) -> None:
        if self.summary.state in (QueuedState.RUNNING, QueuedState.STOPPING):
            raise Error(
                f"cannot stop the {self}: it has been admitted, and a pod cannot be suspended. "
                f"Run `moorage delete pod/{self.name} -n {self.namespace}`, "
                "which also removes its log"
            )

    async def abort(self, client: Client) -> None:
        await self.set_suspended(client, True)

    async def _patch(self, client: Client, patch: Json) -> Json:
        patched = SinglePodView(await super()._patch(client, patch))
        if patched.is_suspended:
            patched.check_stop()  # It may have been admitted since it was read.
        return patched.obj

    def retry_spec(self) -> Json:
        if owner := controller_of(self.obj):
            raise ValueError(f"it belongs to the {owner}, which decides whether it is replaced")
        return super().retry_spec()


QUEUED_VIEWS = BatchJobView, JobSetView, RayJobView, PyTorchJobView, MPIJobView, SinglePodView


def controller_of(obj: Json) -> str | None:
    owners = obj["metadata"].get("ownerReferences") or ()
    return next((f"{o['kind']} {o['name']}" for o in owners if o.get("controller")), None)


def explain_not_queued(obj: Json) -> str:
    """For an object of one of these kinds that is not a job in the queue."""
    subject = f"the {obj['kind']} {obj['metadata']['name']} is not queued"
    if obj["kind"] == POD.name and (owner := controller_of(obj)):
        return f"{subject} by itself: it is a part of the {owner}. Name the job, and not its pod"
    if cause := queued.why_not_queued(obj):
        return f"{subject}: {cause}. Use kubectl for it, or see `moorage status` for the jobs"
    return (
        f'{subject}: it lacks the label {QUEUED}: "true". '
        "To queue it, delete it and pass its file to `moorage submit`"
    )
