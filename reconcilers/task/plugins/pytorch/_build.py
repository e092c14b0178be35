"""Builds the Job and the Service of an attempt."""

from functools import cache
from importlib.resources import files
from itertools import takewhile
from pathlib import PurePosixPath

from controller import Json
from mappers.labels import RUN
from reconcilers.resources import ONE, amounts, gpus_in
from reconcilers.task import Attempt, BadSpec, BasePod, base_pod
from reconcilers.task.data.placeholders import escape
from reconcilers.task.plugins.pytorch._config import PyTorch
from reconcilers.task.pod.environment import without_overridden
from reconcilers.workloads import JOB_INDEX

CONTAINER = "pytorch"
_PORT = 29500  # torchrun's default
_RENDEZVOUS_TIMEOUT_S = 3600  # torchrun's own 600 s would not outlast a peer's slow image pull
_HOOK_ANNOTATION, _HOOK_FOLDER = "moorage.dev/rank-hook", "/moorage/pytorch"
_SHARED_MEMORY = "/dev/shm"


def build(config: PyTorch, attempt: Attempt) -> Json:
    pod = base_pod(attempt).as_role(CONTAINER, keep_command=True)
    if config.nodes > 1 and _is_standalone(pod.argv):
        raise BadSpec(
            f"spec.pytorch.nodes: it is {config.nodes}, and with --standalone torchrun looks for "
            "no other node: remove that flag from the command"
        )
    pod.spec |= {"restartPolicy": "Never", "subdomain": attempt.name}
    env = _torchrun_variables(config, attempt, pod)
    if pod.primary["terminationMessagePolicy"] == "FallbackToLogsOnError":
        env += _add_rank_hook(pod)
    pod.primary["env"] = without_overridden(env + pod.primary["env"])
    if all(each["mountPath"] != _SHARED_MEMORY for each in pod.primary.get("volumeMounts", ())):
        # The default of 64 MiB is too little for NCCL, and for the workers of a DataLoader.
        _mount(pod, "moorage-shm", _SHARED_MEMORY, {"emptyDir": {"medium": "Memory"}})
    if pod.spec.get("hostNetwork"):
        _share_host_network(pod)
    return {
        "spec": {
            "completionMode": "Indexed",
            "completions": config.nodes,
            "parallelism": config.nodes,
            # With backoffLimit, the first pod to fail would have the others deleted. That pod may
            # only have lost a peer, whose error and log would then be gone.
            "backoffLimitPerIndex": 0,
            "template": pod.template(),
        }
    }


def service(config: PyTorch, attempt: Attempt) -> Json | None:
    """Gives each pod a name in DNS, even before it is ready: it may need its peers for that."""
    if config.nodes == 1:
        return None
    return {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {RUN: attempt.run}}


def _is_standalone(argv: list[str]) -> bool:
    flags = takewhile(lambda word: not word.endswith(".py"), argv)
    return "--standalone" in flags and PurePosixPath(argv[0]).name == "torchrun"


def _torchrun_variables(config: PyTorch, attempt: Attempt, pod: BasePod) -> list[Json]:
    """torchrun takes the default of each flag from a variable, so a flag still wins."""
    limits = amounts(pod.primary["resources"].get("limits"))
    gpus = gpus_in(limits.items()) or limits.get(attempt.settings.pod.gpu_resource_name, 0) // ONE
    values = {
        "PET_NNODES": config.nodes,
        "PET_NPROC_PER_NODE": config.processes_per_node or gpus or 1,
        "PET_MASTER_ADDR": f"{attempt.name}-0.{attempt.name}" if config.nodes > 1 else "localhost",
        "PET_MASTER_PORT": _PORT,
        "PET_RDZV_CONF": f"timeout={_RENDEZVOUS_TIMEOUT_S}",
    }
    return [
        *({"name": name, "value": str(value)} for name, value in values.items()),
        {"name": "PET_NODE_RANK", "valueFrom": _annotation(JOB_INDEX)},
    ]


def _add_rank_hook(pod: BasePod) -> list[Json]:
    """Returns the variables that turn it on. In an annotation, it needs no object of its own."""
    pod.metadata["annotations"][_HOOK_ANNOTATION] = _hook_source()
    items = [{"path": n, **_annotation(_HOOK_ANNOTATION)} for n in ("python", "sitecustomize.py")]
    volume = {"downwardAPI": {"defaultMode": 0o555, "items": items}}
    _mount(pod, "moorage-pytorch", _HOOK_FOLDER, volume)
    message_path = pod.primary.get("terminationMessagePath") or "/dev/termination-log"
    return [
        {"name": "PYTHON_EXEC", "value": f"{_HOOK_FOLDER}/python"},
        {"name": "MOORAGE_TERMINATION_LOG", "value": escape(message_path)},
    ]


@cache
def _hook_source() -> str:
    return files(__package__).joinpath("_rank.py").read_text(encoding="utf-8")


def _annotation(key: str) -> Json:
    return {"fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}}


def _mount(pod: BasePod, name: str, path: str, source: Json) -> None:
    pod.spec.setdefault("volumes", []).append({"name": name, **source})
    pod.primary.setdefault("volumeMounts", []).append({"name": name, "mountPath": path})


def _share_host_network(pod: BasePod) -> None:
    """The host port keeps two jobs off one machine, where each could join the other's ranks."""
    if pod.spec.get("dnsPolicy", "ClusterFirst") == "ClusterFirst":
        pod.spec["dnsPolicy"] = "ClusterFirstWithHostNet"
    others = [each for each in pod.primary.get("ports", ()) if each.get("containerPort") != _PORT]
    pod.primary["ports"] = [*others, {"containerPort": _PORT, "hostPort": _PORT}]
