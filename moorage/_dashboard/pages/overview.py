"""What every page needs: the teams, and one form for a job in a list."""

from controller import Json
from moorage._dashboard.cache import DashboardCache
from moorage._jobs.job import JobView
from moorage._jobs.lines import COLOURS, without_colours
from moorage._jobs.queue_table import teams_in
from moorage._jobs.reports import Reports
from moorage._jobs.table import short_reason
from reconcilers.times import created_at, seconds

_ESTIMATE_STEP_S = 60


class Overview:
    """One look at the cache."""

    def __init__(self, cache: DashboardCache, now: float) -> None:
        self.cache, self.now = cache, now
        reports = list(cache.reports)
        self.reports = Reports(reports if cache.reports.is_readable else None)
        self.teams = teams_in(list(cache.queues), reports)
        self._team_of = {name: team.name for team in self.teams for name in team.namespaces}

    def team_of(self, namespace: str) -> str:
        return self._team_of.get(namespace, namespace)

    def reserved_start(self, job: JobView) -> float:
        """The first promise, or the estimate if that is later. It is 0 if nobody can tell."""
        promised, entry = seconds(job.queue_status.get("reservedStart")), self.reports.entry(job)
        if not (promised and entry) or entry.get("noEstimate") == "TooFarBack":
            return promised
        estimate = self.reports.estimated_start(job)
        return promised if 0 < estimate <= promised + _ESTIMATE_STEP_S else estimate

    def row(self, job: JobView) -> Json:
        return link_to(job) | {
            "team": self.team_of(job.namespace),
            "state": job.summary.state,
            "colour": COLOURS.get(job.summary.state, ""),
            "reason": without_colours(short_reason(job, self.now)),
            "gpus": job.gpus,
            "created": created_at(job.obj),
        }


def link_to(job: JobView) -> Json:
    return {"namespace": job.namespace, "kind": job.kind.name, "name": job.name}
