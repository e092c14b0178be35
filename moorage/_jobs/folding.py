"""Finds the jobs that are so alike that one line of a table can stand for them all."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

from moorage._jobs.job import JobView
from moorage._jobs.table import reason

_FEWEST = 20  # jobs; fewer than this fit on a screen
_NUMBERED_WORD = re.compile(r"\S*[0-9]\S*")
_EXIT_CODE = re.compile(r"code [0-9]+")
_FIRST_WORD = re.compile(r"[a-z]*")


def fold_alike(jobs: Sequence[JobView], now: float) -> list[list[JobView]]:
    """Each group has the place of its first job. A job with few like it is a group by itself."""
    keys = [_likeness(job, now) for job in jobs]
    sizes = Counter(keys)
    groups: dict[Hashable, list[JobView]] = {}
    for job, key in zip(jobs, keys, strict=True):
        groups.setdefault(key if sizes[key] >= _FEWEST else job, []).append(job)
    return list(groups.values())


def _likeness(job: JobView, now: float) -> Hashable:
    """The reason counts, so that one job with another error is never hidden among hundreds.

    Its words with digits do not, except for an exit code: they are times, counts and pods' names.
    """
    why = reason(job, now).partition("\n")[0].replace(job.name, "0")
    return (
        job.namespace,
        job.kind.name,
        _FIRST_WORD.findall(job.name)[0],
        job.summary.state,
        job.priority,
        job.gpus,
        _NUMBERED_WORD.sub("", why),
        *_EXIT_CODE.findall(why),
    )
