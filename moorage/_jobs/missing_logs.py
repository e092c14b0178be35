"""Says which logs are gone, or why a job has none to show. Pure."""

from collections.abc import Callable, Collection, Sequence

from moorage._jobs.job import JobView
from moorage._jobs.pods import LogSelection, PodView, choose, roles_of
from moorage._jobs.saved_logs import LogArchive, SavedPod
from reconcilers.api import ranges

_LONGEST_INDEXES = 200  # characters
_WITH_NO_STORE = "With no data store, only the end of a failed pod's log is kept, up to a limit"


def array_ends(job: JobView) -> tuple[list[int], Callable[[int], bool]]:
    """Returns the indexes that have ended, and a test of whether one has succeeded."""
    # These imports are slow, and only an array needs them.
    from reconcilers.api.task import ArrayStatus
    from reconcilers.task.array.config import ArrayConfig
    from reconcilers.task.array.tally import Tally

    size = ArrayConfig.model_validate(job.spec["array"]).size
    tally = Tally(size, ArrayStatus.model_validate(job.array))
    return [index for index in range(size) if tally.has_ended(index)], tally.has_succeeded


def gone(
    job: JobView, selection: LogSelection, pods: Collection[PodView | SavedPod], archive: LogArchive
) -> str:
    """`pods` are those that the selection has found. Returns "" if no other is known to be gone."""
    if job.array and selection.attempt is None:
        found = {pod.index for pod in pods}
        ended = [index for index in array_ends(job)[0] if selection.index in (None, index)]
        if not (missing := [range(index, index + 1) for index in ended if index not in found]):
            return ""
        indexes = ranges.show(ranges.merged(missing), _LONGEST_INDEXES)
        if len(missing) == 1:
            return f"the log of the member {indexes} is gone. {_why_gone(job, archive)}"
        members = f"{len(missing)} of the {len(ended)} members that have ended"
        return f"the logs of {members} are gone: {indexes}. {_why_gone(job, archive)}"
    if pods and selection.index is None and selection.role is None:
        attempt = max(pod.attempt for pod in pods)
        expected = archive.deleted_pods.get(str(attempt), 0)
        if attempt == job.attempt:
            expected = max(expected, job.pods_that_ran)
        if (count := expected - sum(pod.attempt == attempt for pod in pods)) > 0:
            logs = f"the logs of {count} more pods" if count > 1 else "the log of 1 more pod"
            verb = "are" if count > 1 else "is"
            return f"{logs} of attempt {attempt} {verb} gone. {_why_gone(job, archive)}"
    return ""


def why_none(job: JobView, selection: LogSelection, pods: Sequence[PodView | SavedPod]) -> str:
    """Returns "" if the logs are simply gone."""
    if job.spoke:
        return (
            f"the {job} was sent to the cluster {job.spoke}, and its logs stay there. "
            "Run this with that cluster's --context or --kubeconfig"
        )
    for pod, _ in choose(pods, selection):
        if isinstance(pod, PodView):
            return f"the pod {pod.name} has no log: it is {pod.state}. Use -f to wait for it"
    if selection.role and choose(pods, LogSelection(selection.attempt, selection.index)):
        roles = roles_of(pods)
        return f"the {job} has no log of a role {selection.role}. Choose from {', '.join(roles)}"
    if not (job.has_started or pods):
        reason = job.summary.message or "it is new"
        if job.summary.finished:
            return f"the {job} has no log, since it ended before it could start: {reason}"
        return f"the {job} has not started: {reason}. Use -f to wait for it"
    # A Task that waits between two attempts has the number of the next one already.
    last = job.attempts[-1]["number"] if job.attempts else job.attempt
    if not job.array and (selection.attempt or 0) > last:
        return f"the {job} has had no attempt {selection.attempt}. Its latest is {last}"
    return ""


def all_gone(job: JobView, selection: LogSelection, archive: LogArchive) -> str:
    which = f" for {selection}" if str(selection) else ""
    saved = {pod.attempt for pod in archive.pods if selection.index in (None, pod.index)}
    others = ", ".join(map(str, sorted(saved - {selection.attempt})))
    hint = f". Logs are saved for --attempt {others}" if others else ""
    why = _why_gone(job, archive)
    return f"the {job} has no pods{which}, and no log of them is left. {why}{hint}"


def _why_gone(job: JobView, archive: LogArchive) -> str:
    if archive.problem:
        return archive.problem[0].upper() + archive.problem[1:]
    if archive.uri:
        return f"Nothing was saved in {archive.uri}, or it has been removed"
    if job.array or archive.entries:
        return _WITH_NO_STORE
    return f"The manager saves only the logs of pods that it deletes itself. {_WITH_NO_STORE}"
