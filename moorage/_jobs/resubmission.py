"""Recognises the jobs that an earlier submission of the same file has created."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256

import orjson

from controller import Json
from mappers.labels import annotations_of
from moorage._jobs.job import JobView
from moorage._jobs.kinds import view_of
from moorage._jobs.submission import Submission

_SUBMISSION = "moorage.dev/submission"
_DIGITS = 16


def with_digest(submissions: Sequence[Submission]) -> list[Submission]:
    """Annotates each named job with a digest of the whole file.

    A stored job cannot be compared with its file, because the server and the manager change it.
    """
    content = orjson.dumps([each.obj for each in submissions], option=orjson.OPT_SORT_KEYS)
    annotation = {_SUBMISSION: sha256(content).hexdigest()[:_DIGITS]}

    def annotated(each: Submission) -> Submission:
        metadata = each.obj["metadata"] | {"annotations": annotations_of(each.obj) | annotation}
        return replace(each, obj=each.obj | {"metadata": metadata})

    return [annotated(each) if each.is_job and each.name else each for each in submissions]


def is_from_same_file(job: Submission, stored: Json) -> bool:
    return annotations_of(stored).get(_SUBMISSION) == annotations_of(job.obj)[_SUBMISSION]


def check_resumable(jobs: Sequence[tuple[Submission, Json | None]]) -> None:
    """Takes each job of a file with the object that has its name. Raises `Error` if one is taken.

    A job that has succeeded is in the way only once all of its file has. Before that, it may just
    have been quicker than the user who submits the file again.
    """
    stored: list[tuple[Submission, JobView]] = []
    for each, found in jobs:
        if found and not is_from_same_file(each, found):
            raise each.name_is_taken()
        if found:
            stored.append((each, view_of(found)))
    named = sum(bool(each.name) for each, _ in jobs)
    is_over = named == sum(job.summary.finished for _, job in stored)
    for each, job in stored:
        if job.summary.finished and (is_over or not job.summary.succeeded):
            raise each.name_is_taken(f", and has ended as {job.summary.state}")
