"""A job of any kind, as the command and the metrics see it.

It reads raw JSON: to import and fill the models would take longer than to list 5,000 jobs.
"""

from typing import NamedTuple

from controller import Json, Kind
from reconcilers.api import codes
from reconcilers.api.codes import TaskPhase, TaskStep, WaitReason, WrapperState
from reconcilers.times import created_at, seconds

TASK = Kind("moorage.dev/v1alpha1", "Task")
APPWRAPPER = Kind("workload.codeflare.dev/v1beta1", "AppWrapper")
NEW = "New"
"""The state of a job that no manager has written to."""
_REASONS_IN_QUEUE = (
    WaitReason.INSUFFICIENT_QUOTA,
    WaitReason.QUEUE_PAUSED,
    WaitReason.TIME_LIMIT_TOO_LONG,
    WaitReason.REQUEUED,
)


class Waiting(NamedTuple):
    reason: str
    since: float


class JobSummary(NamedTuple):
    state: str
    """In the words of its kind, such as Running."""
    message: str
    succeeded: bool
    finished: bool
    is_queued: bool
    """Whether it has a place in the queue."""
    waiting: Waiting | None
    """None unless its status says that it waits, in the queue or for something else."""
    rank: tuple[int, float, str]


def priority_rank(priority: int, created: float, uid: str) -> tuple[int, float, str]:
    """Higher priority sorts first, and then the older job."""
    return -priority, created, uid


def summarize(job: Json) -> JobSummary:
    status, metadata = job.get("status") or {}, job["metadata"]
    of_kind = {TASK.name: _of_task, APPWRAPPER.name: _of_appwrapper}[job["kind"]]
    state, message, is_queued, waiting = of_kind(job, status)
    if "deletionTimestamp" in metadata:
        is_queued, waiting, conditions = False, None, condition_messages(job)
        message = conditions.get(codes.DELETION_BLOCKED, "being deleted")
        if codes.CLUSTER_DOWN in conditions:
            message = f"being deleted, but {conditions[codes.CLUSTER_DOWN]}"
    succeeded = state in (TaskPhase.SUCCEEDED, WrapperState.COMPLETED)
    finished = succeeded or state in (TaskPhase.FAILED, TaskPhase.ABORTED)
    priority = (job.get("spec") or {}).get("priority") or 0
    rank = priority_rank(priority, created_at(job), metadata.get("uid", ""))
    return JobSummary(state, message, succeeded, finished, is_queued, waiting, rank)


def condition_messages(job: Json) -> dict[str, str]:
    """Of the conditions that are true, by type."""
    conditions = (job.get("status") or {}).get("conditions") or ()
    return {c["type"]: c.get("message", "") for c in conditions if c["status"] == "True"}


def unmet_dependencies(task: Json) -> list[str]:
    return not_among(task["spec"].get("after"), (task.get("status") or {}).get("metDependencies"))


def not_among(names: list[str] | None, others: list[str] | None) -> list[str]:
    return [name for name in dict.fromkeys(names or ()) if name not in (others or ())]


def _of_task(task: Json, status: Json) -> tuple[str, str, bool, Waiting | None]:
    phase, waiting = status.get("phase") or NEW, None
    # An array has a step from the start, and is Queued while none of its members is admitted.
    admitted = status.get("step") in (TaskStep.CREATING, TaskStep.CREATED) and "array" not in status
    is_queued = phase in (NEW, TaskPhase.QUEUED) and not admitted
    is_queued &= status.get("reason") != WaitReason.DEPENDENCY
    if "phaseTime" in status and (is_queued or phase == TaskPhase.WAITING_FOR_RESOURCES):
        reason = reason_in_queue(status.get("reason")) if is_queued else phase
        waiting = Waiting(reason, seconds(status["phaseTime"]))
    return phase, status.get("message") or "", is_queued, waiting


def _of_appwrapper(wrapper: Json, status: Json) -> tuple[str, str, bool, Waiting | None]:
    state, last, waiting = status.get("state") or NEW, (status.get("transitions") or [{}])[-1], None
    conditions = condition_messages(wrapper)
    message = conditions.get(codes.FAILED) or next(iter(conditions.values()), last.get("reason"))
    reasons = {each["type"]: each.get("reason") for each in status.get("conditions") or ()}
    if state == WrapperState.FAILED and reasons.get(codes.FAILED) == TaskPhase.ABORTED:
        state = TaskPhase.ABORTED
    elif state == WrapperState.PENDING and reasons.get(codes.PENDING) == WaitReason.SUSPENDED:
        state = TaskPhase.SUSPENDED
    elif state == WrapperState.PENDING:
        was_requeued = any(map(status.get, ("attempt", "restarts", "requeueReason")))
        since = seconds(last.get("time") if was_requeued else None) or created_at(wrapper)
        if reasons.get(codes.PENDING) in codes.FOR_OBSTACLE:
            return state, message or "", False, Waiting(TaskPhase.WAITING_FOR_RESOURCES, since)
        waiting = Waiting(reason_in_queue(reasons.get(codes.PENDING)), since)
    return state, message or "", state in (NEW, WrapperState.PENDING), waiting


def reason_in_queue(stored: str | None) -> str:
    """It becomes a metric's label, so only a few values may pass."""
    return str(stored if stored in _REASONS_IN_QUEUE else WaitReason.INSUFFICIENT_RESOURCES)
