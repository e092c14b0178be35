"""How far each pod set of a live workload has come, by its spec as it is now and by its status."""

from collections.abc import Iterator, Sequence

from controller import Json
from reconcilers.workloads.model import PodSet, Progress, true_conditions

_RAY_SUBMITTED = ("Running", "Complete", "Failed")


def by_template(obj: Json, sets: Sequence[PodSet]) -> Iterator[Progress]:
    return (Progress(each.count, each.count) for each in sets)


def of_job(job: Json, sets: Sequence[PodSet]) -> Iterator[Progress]:
    spec, status = job["spec"], job.get("status", {})
    succeeded = status.get("succeeded", 0)
    if "completions" in spec:
        due = spec["completions"] - succeeded - sum(map(len, index_ranges(job, "failedIndexes")))
    else:  # it starts no more pods once one has succeeded
        due = status.get("active", 0) if succeeded else spec.get("parallelism", 1)
    for each in sets:
        remaining = max(min(each.count, due), 0)
        if succeeded and remaining and spec.get("completions", 0) > each.count:
            yield Progress(remaining, 1, succeeded, is_rolling=True)  # some pod is always new
        else:
            yield Progress(remaining, min(each.count, remaining + succeeded), succeeded)


def index_ranges(job: Json, field: str) -> list[range]:
    """Reads a field of a Job's status that lists indexes, as in `1,3-5`."""
    text = job.get("status", {}).get(field, "")
    spans = (span.partition("-") for span in text.split(",") if span)
    return [range(int(first), int(last or first) + 1) for first, _, last in spans]


def of_job_set(job_set: Json, sets: Sequence[PodSet]) -> Iterator[Progress]:
    """Its status counts Jobs. One is `ready` if each of its pods is ready or has succeeded."""
    entries = job_set["spec"].get("replicatedJobs", ())
    replicas = {each["name"]: each.get("replicas", 1) for each in entries}
    reported = job_set.get("status", {}).get("replicatedJobsStatus", ())
    counts = {each["name"]: each for each in reported}

    def is_met(dependency: Json) -> bool:
        done = counts.get(dependency["name"], {})
        ready = done.get("ready", 0) if dependency["status"] == "Ready" else 0
        return bool(done.get("succeeded", 0) + ready >= replicas.get(dependency["name"], 0))

    for entry, each in zip(entries, sets, strict=True):
        jobs = counts.get(entry["name"], {})
        size, done = each.count // max(replicas[entry["name"]], 1), jobs.get("succeeded", 0)
        is_due = all(map(is_met, entry.get("dependsOn", ())))
        # A restart of the JobSet runs every Job again.
        may_restart = job_set["spec"].get("failurePolicy", {}).get("maxRestarts")
        remaining = each.count - (0 if may_restart else size * done)
        present = size * (done + jobs.get("ready", 0))
        yield Progress(remaining, each.count if is_due else 0, size * done, present)


def of_pytorch_job(job: Json, sets: Sequence[PodSet]) -> Iterator[Progress]:
    reported = job.get("status", {}).get("replicaStatuses") or {}
    if "Suspended" in true_conditions(job):  # Its pods are gone, and all of them will run again.
        reported = {}
    for role, each in zip(job["spec"]["pytorchReplicaSpecs"], sets, strict=True):
        succeeded = reported.get(role, {}).get("succeeded", 0)
        yield Progress(max(each.count - succeeded, 0), each.count, succeeded)


def of_ray_job(job: Json, sets: Sequence[PodSet]) -> Iterator[Progress]:
    """Its autoscaler resizes a RayCluster that we do not read, so only the minimum is certain."""
    cluster = job["spec"].get("rayClusterSpec", {})
    state = job.get("status", {}).get("jobDeploymentStatus")
    is_submitted, groups = state in _RAY_SUBMITTED, cluster.get("workerGroupSpecs", ())
    counts = [each.count for each in sets]
    if is_submitted and cluster.get("enableInTreeAutoscaling"):
        for number, group in enumerate(groups, 1):
            fewest = group.get("minReplicas", 0) * group.get("numOfHosts", 1)
            counts[number] = min(counts[number], fewest)
    in_cluster = len(groups) + 1 if cluster else 0
    yield from (Progress(count, count) for count in counts[:in_cluster])
    for submitter in sets[in_cluster:]:
        if submitter.is_labelled:
            yield Progress(1, int(is_submitted))
        else:  # once it exists it counts as a stranger's pod
            yield Progress(int(not is_submitted), 0)


def of_dask(obj: Json, sets: Sequence[PodSet]) -> Iterator[Progress]:
    """Dask gets by with fewer workers, and may retire them without a change to this object."""
    yield from by_template(obj, sets[:-1])
    yield from (Progress(each.count, 0) for each in sets[-1:])
