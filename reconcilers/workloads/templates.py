"""Where each kind keeps its pod templates, and how many pods it makes of each."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from controller import Json
from reconcilers.workloads.model import PodSet
from reconcilers.workloads.stages import stages_of

# These are the containers that the operators add, as of KubeRay 1.7 and training-operator 1.9.
_RAY_WAIT_FOR_GCS = {"resources": {"limits": {"cpu": "200m", "memory": "256Mi"}}}
_RAY_AUTOSCALER = {"resources": {"limits": {"cpu": "500m", "memory": "512Mi"}}}
RAY_SUBMITTER = {
    "resources": {
        "requests": {"cpu": "500m", "memory": "200Mi"},
        "limits": {"cpu": "1", "memory": "1Gi"},
    }
}
_MPI_KUBECTL_DELIVERY = {
    "resources": {"limits": {"cpu": "100m", "memory": "512Mi", "ephemeral-storage": "5Gi"}}
}
_UNLIMITED = 2**31 - 1
_MOST_ORDINALS = 64  # each may be a kind of pod of its own, and a gang is planned in one step
_KUBEFLOW, _RAY = "training.kubeflow.org/", "ray.io/"


def walk(root: Json) -> Iterator[Json]:
    """Yields every mapping in an object, at any depth."""
    stack: list[Any] = [root]
    while stack:
        node = stack.pop()
        if isinstance(node, dict):
            yield node
            stack += node.values()
        elif isinstance(node, list):
            stack += node


def is_pod_template(node: object) -> bool:
    return (
        isinstance(node, dict)
        and isinstance(node.get("spec"), dict)
        and "containers" in node["spec"]
    )


def _at(obj: Json, *path: str) -> Json:
    for name in path:
        obj = obj.get(name) or {}
    return obj


def _count(holder: Json, name: str, default: int) -> int:
    value = holder.get(name)
    if value is None:
        return default
    if type(value) is not int or value < 0:
        raise ValueError(f"{name} is {value!r}: write a whole number, 0 or more")
    return value


def _pods(
    template: Json, count: int, completions: int | None = None, **injected: list[Json]
) -> Iterator[PodSet]:
    if is_pod_template(template):
        yield PodSet(template, count, completions, injected)


def _labelled(sets: Iterable[PodSet], prefix: str, **labels: object) -> Iterator[PodSet]:
    """Each keyword is a label that the operator adds, with `_` for `-`."""
    added = {prefix + k.replace("_", "-"): v for k, v in labels.items() if isinstance(v, str)}
    return (replace(each, added_labels={**each.added_labels, **added}) for each in sets)


def _without_gates(sets: Iterable[PodSet]) -> Iterator[PodSet]:
    return (replace(each, takes_gates=False) for each in sets)


def _name(obj: Json) -> object:
    return _at(obj, "metadata").get("name")


def of_pod(pod: Json) -> Iterator[PodSet]:
    if is_pod_template(pod):
        yield PodSet(pod, 1, is_pod=True)


def of_job(job: Json, copies: int = 1) -> Iterator[PodSet]:
    spec, name = _at(job, "spec"), _name(job)
    parallelism = _count(spec, "parallelism", 1)
    completions = _count(spec, "completions", parallelism)
    sets = _pods(
        _at(spec, "template"), min(parallelism, completions) * copies, completions * copies
    )
    names = {"job_name": name, "controller_uid": name}  # the name stands in for the UID
    return _labelled(_labelled(sets, "", **names), "batch.kubernetes.io/", **names)


def complete(read: Callable[[Json], Iterable[PodSet]]) -> Callable[[Json], Iterable[PodSet]]:
    return lambda obj: (replace(each, is_complete=True) for each in read(obj))


def of_job_set(job_set: Json) -> Iterator[PodSet]:
    entries = _at(job_set, "spec").get("replicatedJobs") or ()
    for jobs, stage in zip(entries, stages_of(entries), strict=True):
        copies = of_job(_at(jobs, "template"), _count(jobs, "replicas", 1))
        sets = (replace(each, stage=stage) for each in copies)
        names = {"jobset_name": _name(job_set), "replicatedjob_name": jobs.get("name")}
        yield from _labelled(sets, "jobset.sigs.k8s.io/", **names)


def of_deployment(obj: Json) -> Iterator[PodSet]:
    """Its name stands in for the hash, which is also the same for all of its pods."""
    return _labelled(_of_replicas(obj), "", pod_template_hash=_name(obj))


def of_stateful_set(obj: Json) -> Iterator[PodSet]:
    spec, name = _at(obj, "spec"), _name(obj)
    first, claims = _count(_at(spec, "ordinals"), "start", 0), spec.get("volumeClaimTemplates")
    for each in _labelled(_of_replicas(obj), "", controller_revision_hash=name):
        ordinals = range(first, first + min(each.count, _MOST_ORDINALS)) if claims else ()
        own = (tuple(f"{_name(claim)}-{name}-{n}" for claim in claims or ()) for n in ordinals)
        yield replace(each, own_claims=tuple(own))


def _of_replicas(obj: Json) -> Iterator[PodSet]:
    return _pods(_at(obj, "spec", "template"), _count(_at(obj, "spec"), "replicas", 1))


def of_pytorch_job(job: Json) -> Iterator[PodSet]:
    for name, role in _at(job, "spec", "pytorchReplicaSpecs").items():
        sets = _pods(_at(role, "template"), _count(role, "replicas", 1))
        yield from _labelled(sets, _KUBEFLOW, job_name=_name(job), replica_type=name.lower())


def of_mpi_job(job: Json) -> Iterator[PodSet]:
    added = [_MPI_KUBECTL_DELIVERY] if job["apiVersion"].endswith("/v1") else []
    for name, replicas, init in (("Launcher", 1, added), ("Worker", 0, [])):
        role, kind = _at(job, "spec", "mpiReplicaSpecs", name), name.lower()
        sets = _pods(_at(role, "template"), _count(role, "replicas", replicas), initContainers=init)
        yield from _labelled(sets, _KUBEFLOW, job_name=_name(job), job_role=kind, replica_type=kind)


def of_ray_cluster(cluster: Json) -> Iterator[PodSet]:
    return _by_ray_version(
        cluster, _labelled(_of_ray(_at(cluster, "spec")), _RAY, cluster=_name(cluster))
    )


def _by_ray_version(obj: Json, sets: Iterator[PodSet]) -> Iterator[PodSet]:
    return _without_gates(sets) if obj["apiVersion"].endswith("/v1alpha1") else sets


def _of_ray(spec: Json, *head_sidecars: Json) -> Iterator[PodSet]:
    """Counts the cluster at its starting size. Workers that are added later wait at their gate."""
    resources = _at(spec, "autoscalerOptions", "resources")
    autoscaler = {"resources": resources} if resources else _RAY_AUTOSCALER
    added = [autoscaler] if spec.get("enableInTreeAutoscaling") else []
    head = _pods(_at(spec, "headGroupSpec", "template"), 1, containers=[*added, *head_sidecars])
    yield from _labelled(head, _RAY, node_type="head")
    for group in spec.get("workerGroupSpecs") or ():
        least, most = _count(group, "minReplicas", 0), _count(group, "maxReplicas", _UNLIMITED)
        replicas = 0 if group.get("suspend") else max(_count(group, "replicas", 0), least)
        count = min(replicas, most) * _count(group, "numOfHosts", 1)
        workers = _pods(_at(group, "template"), count, initContainers=[_RAY_WAIT_FOR_GCS])
        yield from _labelled(workers, _RAY, node_type="worker", group=group.get("groupName"))


def of_ray_job(job: Json) -> Iterator[PodSet]:
    return _by_ray_version(job, _of_ray_job(job))


def _of_ray_job(job: Json) -> Iterator[PodSet]:
    mode = _at(job, "spec").get("submissionMode") or "K8sJobMode"
    sidecars = [RAY_SUBMITTER] if mode == "SidecarMode" else []
    yield from _of_ray(_at(job, "spec", "rayClusterSpec"), *sidecars)
    if mode == "K8sJobMode":
        if template := _at(job, "spec", "submitterPodTemplate"):
            yield from _pods(template, 1)
        else:
            yield PodSet({"spec": {"containers": [RAY_SUBMITTER]}}, 1, is_labelled=False)


def of_dask_cluster(cluster: Json) -> Iterator[PodSet]:
    worker = _at(cluster, "spec", "worker")
    yield from _without_gates(_pods(_at(cluster, "spec", "scheduler"), 1))
    yield from _without_gates(_pods(worker, _count(worker, "replicas", 1)))


def of_dask_job(job: Json) -> Iterator[PodSet]:
    yield from _without_gates(_pods(_at(job, "spec", "job"), 1))
    yield from of_dask_cluster(_at(job, "spec", "cluster"))


def of_unknown(obj: Json) -> Iterator[PodSet]:
    """Counts each pod template by the `replicas` in or beside it, as most operators do."""
    if is_pod_template(obj):
        yield PodSet(obj, 1, is_guessed=True)
    for holder in walk(obj):
        for child in holder.values():
            for template in child if isinstance(child, list) else [child]:
                if is_pod_template(template):
                    replicas = template.get("replicas", holder.get("replicas"))
                    is_count = type(replicas) is int and replicas >= 0
                    yield PodSet(template, replicas if is_count else 1, is_guessed=True)
