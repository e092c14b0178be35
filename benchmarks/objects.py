"""The jobs and pods that the benchmarks submit."""

from collections.abc import Callable

from benchmarks.floors.client import Json

GPU = "nvidia.com/gpu"
ENDS_AT_ONCE = {"sandbox.moorage.dev/run-for": "0"}
ENDED_BY_BENCHMARK = {"sandbox.moorage.dev/manual": "true"}
_VARIABLES = 14  # With these, the server's JSON of an unrelated pod has 4 kB.


def container(gpus: int = 0) -> Json:
    resources: Json = {"requests": {"cpu": "10m", "memory": "16Mi"}}
    if gpus:
        resources["requests"][GPU] = str(gpus)
        resources["limits"] = {GPU: str(gpus)}
    return {"name": "main", "image": "example/job:1", "command": ["work"], "resources": resources}


def pod(name: str, annotations: dict[str, str], gpus: int = 0, **spec: object) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"restartPolicy": "Never", "containers": [container(gpus)], **spec},
    }


def unrelated_pod(number: int, node: str, gpus: int = 0) -> Json:
    """Returns a pod that belongs to no job, and that never changes."""
    obj = pod(f"other-{number}", ENDED_BY_BENCHMARK, gpus, nodeName=node)
    obj["metadata"]["labels"] = {"app": f"service-{number % 50}", "tier": "backend"}
    obj["spec"]["containers"][0]["env"] = [
        {"name": f"SERVICE_OPTION_{each}", "value": f"value-{number}-{each}".ljust(48, "x")}
        for each in range(_VARIABLES)
    ]
    return obj


def wrapper(name: str, annotations: dict[str, str], gpus: int = 0) -> Json:
    """Returns an AppWrapper with one pod of the same name."""
    items = [{"generictemplate": pod(name, annotations, gpus)}]
    return {
        "apiVersion": "workload.codeflare.dev/v1beta1",
        "kind": "AppWrapper",
        "metadata": {"name": name},
        "spec": {"resources": {"GenericItems": items}},
    }


def wrapped_job(name: str, annotations: dict[str, str], gpus: int = 0) -> Json:
    """Returns an AppWrapper with a Job of one pod."""
    template = {"metadata": {"annotations": annotations}, "spec": pod(name, {}, gpus)["spec"]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}}
    items = [{"generictemplate": job | {"spec": {"template": template}}}]
    return wrapper(name, {}) | {"spec": {"resources": {"GenericItems": items}}}


def array(name: str, size: int, parallelism: int) -> Json:
    return {
        "apiVersion": "moorage.dev/v1alpha1",
        "kind": "Task",
        "metadata": {"name": name, "annotations": ENDS_AT_ONCE},
        "spec": {"container": container(), "array": {"size": size, "parallelism": parallelism}},
    }


def state_is(wanted: str) -> Callable[[Json], bool]:
    return lambda wrapper: wrapper.get("status", {}).get("state") == wanted


def team_queue(team: str, gpus: int) -> Json:
    """A Queue that guarantees so many GPUs to the namespace of its name."""
    return {
        "metadata": {"name": team, "creationTimestamp": "2030-01-01T00:00:00Z"},
        "spec": {"namespaces": [team], "quotas": [{"resource": GPU, "guarantee": gpus}]},
    }
