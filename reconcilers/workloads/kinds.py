"""The table of known kinds."""

from controller import Json
from reconcilers.workloads import verdicts
from reconcilers.workloads.model import Workload

_KINDS = {
    ("", "Pod"): Workload(verdicts.of_pod),
    ("batch", "Job"): Workload(verdicts.of_job),
    ("apps", "Deployment"): Workload(None),
    ("apps", "StatefulSet"): Workload(None),
}


def workload_of(obj: Json) -> Workload | None:
    return _KINDS.get((obj["apiVersion"].rpartition("/")[0], obj["kind"]))
