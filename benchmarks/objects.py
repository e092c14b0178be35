"""The jobs and pods that the benchmarks submit."""

from collections.abc import Callable

from benchmarks.floors.wire import Json

GPU = "nvidia.com/gpu"
ENDS_AT_ONCE = {"sandbox.moorage.dev/run-for": "0"}
ENDED_BY_US = {"sandbox.moorage.dev/manual": "true"}
_VARIABLES = 14  # with these, the server's JSON of a stranger's pod has 4 kB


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


def stranger(number: int, node: str, gpus: int = 0) -> Json:
    """A pod that is none of ours, and that stays as it is."""
    obj = pod(f"other-{number}", ENDED_BY_US, gpus, nodeName=node)
    obj["metadata"]["labels"] = {"app": f"service-{number % 50}", "tier": "backend"}
    obj["spec"]["containers"][0]["env"] = [
        {"name": f"SERVICE_OPTION_{each}", "value": f"value-{number}-{each}".ljust(48, "x")}
        for each in range(_VARIABLES)
    ]
    return obj


def wrapper(name: str, annotations: dict[str, str], gpus: int = 0) -> Json:
    """With one pod, of the same name."""
    items = [{"generictemplate": pod(name, annotations, gpus)}]
    return {
        "apiVersion": "workload.codeflare.dev/v1beta1",
        "kind": "AppWrapper",
        "metadata": {"name": name},
        "spec": {"resources": {"GenericItems": items}},
    }


def array(name: str, size: int, parallelism: int) -> Json:
    return {
        "apiVersion": "moorage.dev/v1alpha1",
        "kind": "Task",
        "metadata": {"name": name, "annotations": ENDS_AT_ONCE},
        "spec": {"container": container(), "array": {"size": size, "parallelism": parallelism}},
    }


def state_is(wanted: str) -> Callable[[Json], bool]:
    return lambda wrapper: wrapper.get("status", {}).get("state") == wanted
