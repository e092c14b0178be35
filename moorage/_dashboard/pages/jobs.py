"""The list of all jobs."""

from collections import Counter

from controller import Json
from moorage._dashboard.pages.overview import Overview
from moorage._dashboard.pages.paging import paged
from moorage._jobs.filters import common_state
from moorage._jobs.job import JobView


def jobs_page(overview: Overview, search: str, state: str, page: int) -> Json:
    """The newest come first. Each word of `search` must be in the name, namespace, team or kind."""

    def matches(job: JobView) -> bool:
        text = f"{job.namespace}/{job.name} {overview.team_of(job.namespace)} {job.kind.name}"
        return all(word in text.lower() for word in words)

    words, everything = search.lower().split(), overview.cache.jobs
    found = list(filter(matches, everything)) if words else everything
    states = Counter(common_state(job.summary.state) for job in found)
    if state:
        states.setdefault(state, 0)  # The filter stays in view when its last job leaves it.
    chosen = [job for job in found if state in ("", common_state(job.summary.state))]
    chosen.sort(key=lambda job: (-job.summary.rank[1], job.namespace, job.name))
    return {
        "count": len(everything),
        "states": sorted(states.items()),
        "jobs": paged(chosen, page, overview.row),
    }
