"""Reads what the QueueReports say of waiting jobs, and puts it in words.

Only the manager sees every job, so a position comes from its report or is not shown at all.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from controller import Json, Kind
from moorage._jobs.job import JobView
from moorage._jobs.lines import short_duration
from reconcilers.times import seconds

QUEUE, REPORT = (Kind("moorage.dev/v1alpha1", name) for name in ("Queue", "QueueReport"))
REPORT_NAME = "moorage"  # Importing it from `reconcilers.api.queue` would load the models.
UNKNOWN = "?"

_NO_ESTIMATE = {
    "NoTimeLimit": "a job ahead has no time limit",
    "CannotStart": "the end of other jobs would not be enough",
    "TooFarBack": "too many jobs are ahead",
}


class Reports:
    def __init__(self, reports: Iterable[Json] | None = ()) -> None:
        """None stands for reports that the user cannot read."""
        self._is_readable = reports is not None
        self._by_namespace = {each["metadata"]["namespace"]: each for each in reports or ()}
        self._entries: dict[tuple[str, str, str], Json] = {
            (namespace, entry["kind"], entry["name"]): entry
            for namespace, report in self._by_namespace.items()
            for entry in report.get("waiting") or ()
        }

    def entry(self, job: JobView) -> Json | None:
        """A report lags, so it may still list a job that has started or ended since."""
        entry = self._entries.get((job.namespace, job.kind.name, job.name))
        return entry if entry and job.may_wait else None

    def priority(self, job: JobView) -> int:
        entry = self.entry(job)
        return entry["priority"] if entry else job.priority

    def position(self, job: JobView) -> str:
        if entry := self.entry(job):
            return str(entry["position"])
        return UNKNOWN if job.summary.is_queued else "-"

    def estimated_start(self, job: JobView) -> float:
        """It is 0 if there is no estimate."""
        return seconds((self.entry(job) or {}).get("estimatedStart"))

    def start(self, job: JobView, now: float) -> str:
        """For a column. `footnotes` explains the unknown ones."""
        if start := self.estimated_start(job):
            return f"~{short_duration(start - now, round)}" if start > now else "due"
        return UNKNOWN if self.entry(job) or job.summary.is_queued else "-"

    def footnotes(self, jobs: Sequence[JobView]) -> list[str]:
        causes = Counter[tuple[str, str]]()
        for job in jobs:
            if (entry := self.entry(job)) and not entry.get("estimatedStart"):
                causes["estimated start", _why_no_estimate(entry)] += 1
            elif not entry and job.summary.is_queued:
                causes["position", self._why_no_position(job)] += 1
        return [
            f"No {what} for {count_of_jobs(count)}: {why}" for (what, why), count in causes.items()
        ]

    def details(self, job: JobView, now: float) -> Iterator[tuple[str, str]]:
        """Yields the rows for the top of `moorage status NAME`."""
        if entry := self.entry(job):
            yield "Queue", self._queue_name(job)
            yield "Position", f"{entry['position']} in the cluster"
            if entry["position"] > 1:
                yield "Behind", _behind(entry)
            yield "Start", _start(entry, now)
        elif job.summary.is_queued:
            yield "Position", f"unknown: {self._why_no_position(job)}"
        if (priority := self.priority(job)) != job.priority:
            yield "Priority", f"{priority} counts, though it asks for {job.priority}"
        elif priority:
            yield "Priority", str(priority)

    def with_entry(self, job: JobView) -> Json:
        """Returns the job's object, with its entry as `status.queue` if it has one."""
        if not (entry := self.entry(job)):
            return job.obj
        own = {key: value for key, value in entry.items() if key != "kind"}
        return job.obj | {"status": job.status | {"queue": own | {"name": self._queue_name(job)}}}

    def _queue_name(self, job: JobView) -> str:
        return str(self._by_namespace[job.namespace]["queue"]["name"])

    def _why_no_position(self, job: JobView) -> str:
        if not self._is_readable:
            return "you cannot read QueueReports. Ask an administrator to run `moorage install`"
        if (report := self._by_namespace.get(job.namespace)) is None:
            return "the manager has written no QueueReport yet"
        if report.get("waitingJobs", 0) > (listed := len(report.get("waiting") or ())):
            return f"the manager reports only a namespace's first {listed}"
        return "not in the manager's report yet"


def count_of_jobs(count: int) -> str:
    return f"{count} job{'s' * (count != 1)}"


def _why_no_estimate(entry: Json) -> str:
    return _NO_ESTIMATE.get(entry.get("noEstimate", ""), "the manager gives none")


def _start(entry: Json, now: float) -> str:
    if not (start := seconds(entry.get("estimatedStart"))):
        return f"no estimate: {_why_no_estimate(entry)}"
    time = f"{datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M} UTC"
    if start <= now:
        return f"due since {time}"
    wait = short_duration(start - now, round)
    return f"in about {wait} ({time}), if jobs run to their time limits"


def _behind(entry: Json) -> str:
    own = entry.get("aheadInQueue", 0)
    counts = {"this queue": own, "other queues": entry["position"] - 1 - own}
    text = " and ".join(f"{count_of_jobs(n)} of {whose}" for whose, n in counts.items() if n)
    nearest = entry.get("behind")
    return f"{text}; in this namespace it follows {nearest}" if nearest else text
