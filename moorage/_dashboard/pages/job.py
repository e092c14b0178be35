"""One job: why it is in its state, its attempts, pods and error, and what can be done with it."""

from controller import Json
from controller.errors import Error
from moorage._dashboard.pages.members import member_map
from moorage._dashboard.pages.overview import Overview
from moorage._dashboard.pages.paging import paged
from moorage._jobs.job import JobView
from moorage._jobs.lines import COLOURS, without_colours
from moorage._jobs.pods import PodView, roles_of
from moorage._jobs.table import reason
from reconcilers.api.codes import TaskPhase


def job_page(overview: Overview, job: JobView, index: int | None, page: int) -> Json:
    """`index` chooses a member of an array, and `page` a page of the pods."""
    pods, now = overview.cache.pods(job), overview.now
    listed = [pod for pod in pods or () if not job.array or index in (None, pod.index)]
    listed.sort(key=lambda pod: not pod.failed)
    outputs = job.status.get("outputs") or {}
    start = overview.reports.estimated_start(job)
    # The page names the team, and gives an estimate in the user's time zone.
    shown_by_page = {"Queue", "Start"} if start else {"Queue"}
    standing = [row for row in overview.reports.details(job, now) if row[0] not in shown_by_page]
    return overview.row(job) | {
        "uid": job.uid,
        "reason": without_colours(reason(job, now)),
        "isWaiting": job.summary.is_queued or job.summary.state == TaskPhase.QUEUED,
        "start": start or None,
        "isFinished": job.summary.finished,
        "deadline": job.is_running and job.deadline,
        "facts": [
            *([("Cluster", job.spoke)] if job.spoke else []),
            *standing,
            *job.details().items(),
        ],
        "actions": _actions(job),
        "error": without_colours(job.last_error),
        "errorLog": without_colours(job.error_log),
        "history": {"title": job.history_title, "rows": job.history(now)},
        "attempt": job.attempt,
        "attempts": job.numbered_attempts,
        "pods": None if pods is None else paged(listed, page, _pod),
        "roles": roles_of(listed),
        "members": member_map(job, pods or [], index) if "array" in job.spec else None,
        "outputs": list(outputs.get("values", {}).items()),
        "links": job.status.get("logs") or [],
    }


def _actions(job: JobView) -> list[str]:
    if job.can_resume:
        return ["resume", "abort"] if job.abort_outcome == "aborted" else ["resume"]
    if job.summary.finished:
        return ["retry"]
    try:
        job.check_stop()
    except Error:
        return []
    # To abort a labelled job is to suspend it.
    return ["suspend", "abort"] if job.abort_outcome == "aborted" else ["suspend"]


def _pod(pod: PodView) -> Json:
    fields = {"name": pod.name, "node": pod.node, "index": pod.index, "role": pod.role}
    state = {"state": pod.state, "colour": COLOURS.get(pod.state, "")}
    return fields | state | {"attempt": pod.attempt}
