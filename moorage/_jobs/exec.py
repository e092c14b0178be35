"""Chooses the container in which `moorage exec` runs a command."""

from collections.abc import Iterable

from controller import Json
from controller.errors import Error
from moorage._jobs.job import JobView
from moorage._jobs.pods import LogSelection, PodView, choose, pods_of, roles_of

_LEADING_ROLES = "head", "launcher", "master", "job-runner"


def running_container(
    job: JobView, objects: Iterable[Json], selection: LogSelection
) -> tuple[PodView, str, int]:
    """Returns a pod, its container, and how many pods would have done. Raises `Error`."""
    if job.spoke:
        raise Error(
            f"the {job} was sent to the cluster {job.spoke}. "
            "Run this with that cluster's --context or --kubeconfig"
        )
    if selection.index is not None:
        job.check_index(selection.index)
    pods = pods_of(job, objects)
    chosen = choose(pods, selection)
    if running := [each for each in chosen if each[0].state == "Running"]:
        pod, container = min(running, key=lambda each: each[0].role not in _LEADING_ROLES)
        return pod, container, len(running)
    if selection.role and not chosen and choose(pods, LogSelection(index=selection.index)):
        roles = roles_of(pods)
        raise Error(f"the {job} has no role {selection.role}. Choose from {', '.join(roles)}")
    which = f" for {selection}" if str(selection) else ""
    cause = f"it is {job.summary.state}"
    if chosen and not job.summary.finished:
        cause = f"the pod {chosen[0][0].name} is {chosen[0][0].state}"
    raise Error(
        f"the {job} has no running pod{which}: {cause}. "
        f"See `moorage status {job.kind.name.lower()}/{job.name}`"
    )
