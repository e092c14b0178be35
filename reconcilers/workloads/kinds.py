"""The table of known kinds."""

from controller import Json
from reconcilers.workloads import templates, verdicts
from reconcilers.workloads.model import PodSet, Workload
from reconcilers.workloads.verdicts import by_conditions

_KINDS = {
    ("", "Pod"): Workload(templates.of_pod, verdicts.of_pod),
    ("batch", "Job"): Workload(templates.of_job, by_conditions("Complete")),
    ("jobset.x-k8s.io", "JobSet"): Workload(templates.of_job_set, by_conditions("Completed")),
    ("apps", "Deployment"): Workload(templates.of_deployment, None),
    ("apps", "StatefulSet"): Workload(templates.of_stateful_set, None),
    ("kubeflow.org", "PyTorchJob"): Workload(templates.of_pytorch_job, verdicts.of_kubeflow_job),
    ("kubeflow.org", "MPIJob"): Workload(templates.of_mpi_job, verdicts.of_kubeflow_job),
    ("ray.io", "RayJob"): Workload(templates.of_ray_job, verdicts.of_ray_job),
    ("ray.io", "RayCluster"): Workload(templates.of_ray_cluster, None),
    ("kubernetes.dask.org", "DaskJob"): Workload(templates.of_dask_job, verdicts.of_dask_job),
    ("kubernetes.dask.org", "DaskCluster"): Workload(templates.of_dask_cluster, None),
}


def workload_of(obj: Json) -> Workload | None:
    return _KINDS.get((obj["apiVersion"].rpartition("/")[0], obj["kind"]))


def pod_sets(obj: Json) -> list[PodSet]:
    """Raises ValueError for a malformed object, since no API server has validated it yet."""
    workload = workload_of(obj)
    try:
        return list((workload.pod_sets if workload else templates.of_unknown)(obj))
    except (AttributeError, TypeError):
        raise ValueError(
            "a field on the way to its pod template has the wrong type: "
            "to find it, run kubectl apply --dry-run=server on the template alone"
        ) from None
