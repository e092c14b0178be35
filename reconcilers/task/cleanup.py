"""Stops an attempt that has ended. The last attempt's ended pods stay, for their logs."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from controller import Json
from controller.errors import NotFound
from controller.meta import is_controlled_by, owner_reference
from reconcilers.api.codes import TaskPhase
from reconcilers.api.job import BadSpec
from reconcilers.api.task import Task
from reconcilers.jobs import Remaining, tear_down
from reconcilers.jobs.logs import Keep
from reconcilers.jobs.owned import uid_of
from reconcilers.pods import has_ended, is_terminating, phase
from reconcilers.task import attempts
from reconcilers.task.draft import TaskDraft
from reconcilers.task.executor import Executor
from reconcilers.task.settings import TaskSettings
from reconcilers.times import seconds
from reconcilers.workloads import JOB_TRACKING, Outcome, workload_of

_OPERATOR_LAG_S = 15.0  # for an operator to notice what we saw in a pod, and clean up by itself


async def stop(draft: TaskDraft, executor: Executor) -> Remaining | None:
    """Returns None once nothing of the attempt runs any more."""
    task, last = draft.obj, draft.status.attempts[-1]
    obj = await executor.find(task)
    workload = workload_of(obj) if obj and task.finished else None
    if (
        obj
        and workload
        and workload.verdict
        and workload.verdict(obj).outcome is not Outcome.UNFINISHED
    ):
        # It has ended by its own account. Its operator does the rest, and does not wait for us.
        going = [p for p in await executor.pods(task) if is_terminating(p) or not has_ended(p)]
        _save_logs(draft, executor, going)
        return None
    await draft.save()  # the result must be on record before the pods go
    ended_at, pods = seconds(last.end_time), await executor.pods(task)
    kept = [
        pod
        for pod in pods
        if task.finished and executor.is_local and not is_terminating(pod)
        if has_ended(pod) or (pod["metadata"]["name"] == last.pod and phase(pod) == "Running")
    ]
    for pod in kept:
        # It timed out, or other containers run on. A deadline stops it, and leaves the logs.
        if not has_ended(pod) and pod["spec"].get("activeDeadlineSeconds") != 1:
            await _patch(draft, pod, {"spec": {"activeDeadlineSeconds": 1}})
    kept_uids = {uid_of(pod) for pod in kept}
    if obj and uid_of(obj) in kept_uids:
        return None
    if obj and not is_terminating(obj):
        exited = last.exit_code is not None
        if exited and kept and workload_of(obj) and draft.now < ended_at + _OPERATOR_LAG_S:
            return Remaining(ended_at + _OPERATOR_LAG_S)
        for pod in kept:
            if not is_controlled_by(pod, task):
                await _adopt(draft, pod)

    async def other_pods() -> list[Json]:
        return [pod for pod in await executor.pods(task) if uid_of(pod) not in kept_uids]

    if not _save_logs(draft, executor, await other_pods()):
        return Remaining()
    force_at = ended_at + executor.settings.force_deletion_after
    objects = [obj] if obj else []
    return await tear_down(executor.client, objects, other_pods, now=draft.now, force_at=force_at)


def _save_logs(draft: TaskDraft, executor: Executor, pods: list[Json]) -> bool:
    """Another cluster's logs stay there, since who may read them is not known here."""
    keep = Keep.FAILED if draft.status.phase == TaskPhase.SUCCEEDED else Keep.UNSUCCESSFUL
    return not executor.is_local or draft.save_logs(pods, keep, draft.obj.spec.primary_container)


async def expire(
    draft: TaskDraft, settings: TaskSettings, list_pods: Callable[[Task], Awaitable[list[Json]]]
) -> float | None:
    """Delete a finished Task if its time to live is over, or return when it will be."""
    try:
        own = attempts.duration(draft.obj.spec.ttl_after_finished, "ttlAfterFinished")
    except BadSpec:  # longer than 292 years
        return None
    if (ttl := settings.ttl_after_finished if own is None else own) is None:
        return None
    if draft.now < (due := seconds(draft.status.completion_time) + ttl):
        return due
    await draft.save()
    if settings.data.root:  # Only the store outlasts the Task.
        pods = await list_pods(draft.obj)
        if not draft.save_logs(pods, Keep.NONE, draft.obj.spec.primary_container):
            return None
    await draft.ctx.client.delete(draft.obj, if_unchanged=True, missing_ok=True)
    return None


async def _adopt(draft: TaskDraft, pod: Json) -> None:
    """Without this, the pod would go with the attempt's object."""
    metadata: Json = {"ownerReferences": [owner_reference(draft.obj)]}
    # The Job controller never takes its finalizer off a pod that has another controller.
    if JOB_TRACKING in (finalizers := pod["metadata"].get("finalizers", ())):
        metadata["finalizers"] = [name for name in finalizers if name != JOB_TRACKING]
    await _patch(draft, pod, {"metadata": metadata})


async def _patch(draft: TaskDraft, pod: Json, patch: Json) -> None:
    with suppress(NotFound):
        await draft.ctx.client.patch(pod, patch, if_unchanged=True)
