"""A Task, from a flytekit task and its inputs."""

import base64
import gzip
import json
import re

from flyteidl.core.literals_pb2 import LiteralMap
from flyteidl.core.tasks_pb2 import TaskTemplate
from flyteidl.core.workflow_pb2 import ArrayNode
from flyteidl.plugins.array_job_pb2 import ArrayJob
from google.protobuf import json_format
from google.protobuf.message import Message

from controller import Json
from controller.errors import ConfigError
from moorage._flyte import blocks, maps, pods
from moorage._flyte.archive import REPACKAGE
from moorage._flyte.package import without_hash
from moorage._flyte.pods import present
from reconcilers.api.task import LONGEST_INLINE, Task
from reconcilers.task.data.store import LARGEST_FILE

_PLAIN = ("python-task", "container", "raw-container", "sidecar")
_LEGACY_MAP = "container_array"
_BLOCKS = {"dask": blocks.dask, "mpi": blocks.mpi, "ray": blocks.ray}
_DYNAMIC_VARIABLE = "_F_SS_C"  # Only this variable tells a dynamic workflow from a task.
_LONGEST_STEM = 40  # The server and each attempt add their own suffixes to the name.


def check_supported(message: TaskTemplate) -> None:
    """Runs before `task_of`, so that nobody is asked for the inputs of a task that cannot run."""
    template = _json(message)
    if message.type not in (known := (*_PLAIN, _LEGACY_MAP, *_BLOCKS)):
        raise ConfigError(
            f"tasks of the type {message.type!r} are not supported. "
            f"Use one of {', '.join(sorted(known))}"
        )
    if message.type == _LEGACY_MAP and not message.task_type_version:
        raise ConfigError("map tasks of version 0 are not supported. Use a newer flytekit")
    if template.get("metadata", {}).get("isEager"):
        raise ConfigError("eager workflows are not supported. Submit their tasks one by one")
    if message.security_context.secrets:
        raise ConfigError(
            "secret_requests are not supported, since Flyte's webhook fills them. "
            "Mount the Secret with a pod_template"
        )
    primary = pods.primary(pods.source(template))
    if _DYNAMIC_VARIABLE in json.dumps(primary.get("env")):
        raise ConfigError("dynamic workflows are not supported. Submit their tasks one by one")
    words = pods.words(primary)
    if maps.is_array_node(words) and message.type in _BLOCKS:
        raise ConfigError(f"a map over {message.type} tasks is not supported. Submit each alone")
    if _needs_copilot(message, words):
        raise ConfigError(
            "it needs Flyte's copilot to pass files in or out, which is not supported. Use "
            "{{.inputs.NAME}} for every input, with no outputs, input_data_dir or output_data_dir"
        )


def task_of(
    message: TaskTemplate, inputs: LiteralMap, node: ArrayNode | None, code: str | None
) -> Json:
    """`node` is where a workflow maps over it. Raises `ConfigError`."""
    template = _json(message)
    spec = pods.source(template) | _policies(template)
    if memory := template.get("extendedResources", {}).get("sharedMemory"):
        pods.share_memory(spec, memory)
    words = pods.words(pods.primary(spec))
    if message.type in _BLOCKS:
        spec[message.type] = _BLOCKS[message.type](template, spec)
    elif message.type == _LEGACY_MAP:
        spec["array"] = maps.array(blocks.custom(template, ArrayJob()), words, inputs)
    elif maps.is_array_node(words):
        spec["array"] = maps.array(_json(node) if node else {}, words, inputs)
        # The legacy form adds its index to the prefix by itself.
        _replace(spec, "outputPrefix", "{{.outputPrefix}}/{{.index}}")
    _place_code(spec, code)
    data = {
        "inputs": _inline(inputs, "its inputs take", "Use smaller ones, or spec.data.inputsUri"),
        **present(outputs=sorted(message.interface.outputs.variables)),
    }
    if _uses(spec, "taskTemplatePath"):
        data["taskTemplate"] = _inline(message, "its template takes", "Make its config smaller")
    kind = Task.__definition__.kind
    return {
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "metadata": {
            "generateName": f"{_stem(message.id.name)}-",
            **template.get("metadata", {}).get("metadata", {}),
        },
        "spec": spec | {"data": data},
    }


def _json(message: Message) -> Json:
    """Sorts the keys, since protobuf keeps a map in no fixed order."""
    try:
        return dict(json.loads(json_format.MessageToJson(message, sort_keys=True, indent=None)))
    except (json_format.Error, ValueError) as error:
        raise ConfigError(f"it is damaged ({error!s:.300}). {REPACKAGE}") from None


def _needs_copilot(message: TaskTemplate, words: list[str]) -> bool:
    """flytekit enables the copilot for every ContainerTask, even one that passes no files."""
    config = (message.k8s_pod if message.HasField("k8s_pod") else message.container).data_config
    in_words = all(
        any(map(_placeholder(f"inputs.{name}").search, words))
        for name in message.interface.inputs.variables
    )
    files = config.input_path or config.output_path or message.interface.outputs.variables
    return bool(config.enabled and (files or not in_words))


def _policies(template: Json) -> Json:
    metadata = template.get("metadata", {})
    gpu = template.get("extendedResources", {}).get("gpuAccelerator", {})
    identity = {key: template["id"].get(key) for key in ("project", "domain", "name", "version")}
    return present(
        identity=present(**identity),
        retries=metadata.get("retries", {}).get("retries"),
        timeout=metadata.get("timeout") != "0s" and metadata.get("timeout"),
        interruptible=metadata.get("interruptible"),
        podTemplateName=metadata.get("podTemplateName"),
        serviceAccountName=template.get("securityContext", {})
        .get("runAs", {})
        .get("k8sServiceAccount"),
        accelerator=present(device=gpu.get("device"), partitionSize=gpu.get("partitionSize")),
    )


def _place_code(spec: Json, code: str | None) -> None:
    if not _uses(spec, "remote_package_path"):
        if code:
            raise ConfigError("it was not packaged with --fast, so it needs no --code. Remove that")
        return
    if not code:
        raise ConfigError(
            "it was packaged with --fast, so its image lacks its code. Copy the archive's "
            "fast*.tar.gz to where pods can read it, and give that location as --code"
        )
    if "://" not in code and not code.startswith("/"):
        raise ConfigError(
            f"--code is {code!r}, but should be a URI or an absolute path in the pod: "
            "nothing is uploaded"
        )
    _replace(spec, "remote_package_path", code)
    _replace(spec, "dest_dir", ".")  # Flyte's registration fills this in, by default with ".".


def _placeholder(name: str) -> re.Pattern[str]:
    return re.compile(rf"\{{\{{\s*[.$]{re.escape(name)}\s*\}}\}}", re.IGNORECASE)


def _uses(spec: Json, name: str) -> bool:
    words = (word for container in pods.containers(spec) for word in pods.words(container))
    return any(map(_placeholder(name).search, words))


def _replace(spec: Json, name: str, value: str) -> None:
    pattern = _placeholder(name)
    for container in pods.containers(spec):
        for key in ("command", "args"):
            if isinstance(words := container.get(key), list):
                container[key] = [
                    pattern.sub(lambda _: value, word) if isinstance(word, str) else word
                    for word in words
                ]


def _inline(message: Message, subject: str, fix: str) -> str:
    data = message.SerializeToString(deterministic=True)
    if len(data) > LARGEST_FILE:
        raise ConfigError(f"{subject} over {LARGEST_FILE >> 20} MiB. Pass bulk data as a file")
    text = base64.b64encode(min(data, gzip.compress(data, 6, mtime=0), key=len)).decode()
    if len(text) > LONGEST_INLINE:
        raise ConfigError(
            f"{subject} {-(-len(text) // 1024)} KiB when packed, and a Task holds "
            f"{LONGEST_INLINE // 1024}. {fix}"
        )
    return text


def _stem(name: str) -> str:
    """Returns a name prefix that begins with a letter, as Ray and MPI require."""
    own = re.sub(r"[^a-z0-9]+", "-", without_hash(name).rpartition(".")[2].lower())
    return own.lstrip("-0123456789")[:_LONGEST_STEM].rstrip("-") or "task"
