"""Stops an attempt that has ended. The last attempt's ended pods stay, for their logs."""

from contextlib import suppress

from controller import Json
from controller.errors import NotFound
from controller.meta import is_controlled_by, owner_reference
from reconcilers.api.job import BadSpec
from reconcilers.jobs.owned import UNWATCHED_POLL_S, Unfinished, is_watched
from reconcilers.pods import has_ended, is_terminating, phase
from reconcilers.task import attempts
from reconcilers.task.record import Record
from reconcilers.task.settings import TaskSettings
from reconcilers.task.site import Site
from reconcilers.times import seconds
from reconcilers.workloads import Outcome, workload_of

_OPERATOR_LAG_S = 15.0  # for an operator to notice what we saw in a pod, and tidy up by itself


def _is_at_rest(record: Record, obj: Json | None) -> bool:
    """Whether a finished Task's object has ended by its own account, and needs nothing from us."""
    if not record.task.finished or obj is None:
        return False
    workload = workload_of(obj)
    if workload and workload.verdict:
        return workload.verdict(obj).outcome is not Outcome.UNFINISHED
    return False


async def stop(record: Record, site: Site) -> Unfinished | None:
    """Returns None once nothing of the attempt runs any more."""
    task, client, last = record.task, site.client, record.status.attempts[-1]
    obj = await site.find(task)
    if _is_at_rest(record, obj):
        return None
    await record.save()  # the verdict, before the evidence goes
    ended_at, pods = seconds(last.end_time), await site.pods(task)
    kept = [
        pod
        for pod in pods
        if task.finished and site.is_local and not is_terminating(pod)
        if has_ended(pod) or (pod["metadata"]["name"] == last.pod and phase(pod) == "Running")
    ]
    for pod in kept:
        # It timed out, or has helpers that linger. A deadline stops it, and leaves the logs.
        if not has_ended(pod) and pod["spec"].get("activeDeadlineSeconds") != 1:
            await _patch(record, pod, {"spec": {"activeDeadlineSeconds": 1}})
    kept_uids = {pod["metadata"]["uid"] for pod in kept}
    if obj and obj["metadata"]["uid"] in kept_uids:
        return None
    if obj and not is_terminating(obj):
        exited = last.exit_code is not None
        if exited and kept and workload_of(obj) and record.now < ended_at + _OPERATOR_LAG_S:
            return Unfinished(ended_at + _OPERATOR_LAG_S)
        for pod in kept:
            if not is_controlled_by(pod, task):  # or it would go with the object
                await _patch(
                    record, pod, {"metadata": {"ownerReferences": [owner_reference(task)]}}
                )
        if await client.delete(obj, missing_ok=True):
            obj = None
    left = [pod for pod in await site.pods(task) if pod["metadata"]["uid"] not in kept_uids]
    force_at = ended_at + site.settings.force_deletion_after
    if record.now >= force_at:
        for pod in left:
            if not is_terminating(pod) or pod["metadata"].get("deletionGracePeriodSeconds"):
                await client.delete(pod, grace_period=0, missing_ok=True)
    if obj is None and not left:
        return None
    if obj and not is_watched(obj):
        return Unfinished(record.now + UNWATCHED_POLL_S)
    return Unfinished(force_at if record.now < force_at else None)


async def expire(record: Record, settings: TaskSettings) -> float | None:
    """Delete a finished Task if its time to live is over, or return when it will be."""
    try:
        own = attempts.duration(record.task.spec.ttl_after_finished, "ttlAfterFinished")
    except BadSpec:  # longer than 292 years
        return None
    if (ttl := settings.ttl_after_finished if own is None else own) is None:
        return None
    if record.now < (due := seconds(record.status.completion_time) + ttl):
        return due
    await record.save()
    await record.ctx.client.delete(record.task, if_unchanged=True, missing_ok=True)
    return None


async def _patch(record: Record, pod: Json, patch: Json) -> None:
    with suppress(NotFound):
        await record.ctx.client.patch(pod, patch, if_unchanged=True)
