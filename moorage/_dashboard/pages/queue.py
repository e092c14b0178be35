"""The teams, the waiting jobs, the timeline and past use."""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from math import inf

from controller import Json
from moorage._dashboard.pages.overview import Overview, link_to
from moorage._dashboard.pages.paging import paged
from moorage._jobs.job import JobView
from moorage._jobs.queue_table import Team, amounts_in_words, label_of, milli, quotas_of
from moorage._jobs.table import in_order
from moorage._jobs.usage import gpu_hours, hours_by_day
from reconcilers.api.codes import TaskPhase

_MOST_BARS = 40
_DAYS = 30
_HELD = TaskPhase.QUEUED, TaskPhase.SUSPENDED


def queue_page(overview: Overview, page: int, held_page: int) -> Json:
    waiting, held, running = [], [], []
    for job in overview.cache.jobs:
        if job.summary.is_queued or overview.reports.entry(job):
            waiting.append(job)
        elif job.summary.waiting or job.summary.state in _HELD:
            held.append(job)
        if job.is_running:
            running.append(job)

    def position(job: JobView) -> tuple[float, bool, tuple[int, float, str]]:
        """A job that cannot start is ahead of nobody, and shares the position of the next one."""
        entry = overview.reports.entry(job) or {}
        return entry.get("position", inf), _cannot_start(entry), job.summary.rank

    waiting.sort(key=position)
    return {
        "mayReadReports": overview.cache.reports.is_readable,
        "teams": list(map(team_row, overview.teams)),
        "waiting": paged(waiting, page, lambda job: _waiting(overview, job)),
        "footnotes": overview.reports.footnotes(waiting),
        "held": paged(in_order(held, overview.reports), held_page, overview.row),
        "timeline": _timeline(overview, running, waiting),
        "usage": _usage(overview),
    }


def team_row(team: Team) -> Json:
    def quota(each: Json) -> Json:
        amounts = {key: milli(each, key) for key in ("used", "guarantee", "limit")}
        words = {"label": label_of(each), "words": amounts_in_words(each)}
        return amounts | words | {"resource": each["resource"]}

    return {
        "name": team.name,
        "namespaces": team.namespaces,
        "weight": team.standing.get("weight", 1),
        "share": team.standing.get("share"),
        "waiting": team.standing.get("waitingJobs", 0),
        "paused": bool(team.standing.get("paused")),
        "problems": team.problems,
        "quotas": list(map(quota, quotas_of(team.standing))),
    }


def _waiting(overview: Overview, job: JobView) -> Json:
    entry = overview.reports.entry(job) or {}
    return overview.row(job) | {
        "position": entry.get("position"),
        "cannotStart": _cannot_start(entry),
        "priority": overview.reports.priority(job),
        "since": job.summary.waiting and job.summary.waiting.since,
        "start": overview.reports.estimated_start(job) or None,
    }


def _cannot_start(entry: Json) -> bool:
    return entry.get("noEstimate") == "CannotStart"


def _timeline(overview: Overview, running: list[JobView], waiting: list[JobView]) -> Json:
    """If there are too many, it keeps the reservations and the jobs that will end soonest."""

    def bar(job: JobView, start: float, end: float, *, is_reserved: bool) -> Json:
        about = {"team": overview.team_of(job.namespace), "gpus": job.gpus, "reserved": is_reserved}
        return link_to(job) | about | {"start": start or None, "end": end or None}

    reserved = [job for job in waiting if job.queue_status.get("holdTimestamp")][:_MOST_BARS]
    running.sort(key=lambda job: (job.deadline or inf, job.started_at, job.uid))
    shown = running[: _MOST_BARS - len(reserved)]
    bars = [bar(job, job.started_at, job.deadline, is_reserved=False) for job in shown]
    for job in reserved:
        bars.append(bar(job, overview.reserved_start(job), 0, is_reserved=True))
    return {"bars": bars, "more": len(running) - len(shown)}


def _usage(overview: Overview) -> Json:
    today = datetime.fromtimestamp(overview.now, UTC).date()
    days = [(today - timedelta(ago)).isoformat() for ago in reversed(range(_DAYS))]
    by_team = defaultdict[str, Counter[str]](Counter)
    for report in overview.cache.reports:
        for day, hours in hours_by_day(report, overview.now).items():
            by_team[report["queue"]["name"]].update({day: gpu_hours(hours)})
    series = {team: [round(hours[day], 2) for day in days] for team, hours in by_team.items()}
    most_first = sorted(series.items(), key=lambda each: (-sum(each[1]), each[0]))
    return {"days": days, "teams": [each for each in most_first if any(each[1])]}
