"""The parts of a pod, from the protobuf JSON of flytekit's messages."""

from typing import Any

from controller import Json
from controller.errors import ConfigError

_RESOURCES = {
    "CPU": "cpu",
    "MEMORY": "memory",
    "GPU": "gpu",
    "EPHEMERAL_STORAGE": "ephemeral-storage",
}


def present(**fields: Any) -> Json:
    """Drops the empty fields, since protobuf represents an unset field as an empty one."""
    return {key: value for key, value in fields.items() if value}


def resources(written: Json) -> Json:
    """Converts the field `resources` of a flytekit message to a container's resources."""
    sides = {
        side: {
            _RESOURCES[entry["name"]]: entry["value"]
            for entry in entries
            if entry.get("name") in _RESOURCES and entry.get("value")
        }
        for side, entries in written.get("resources", {}).items()
    }
    return present(**sides)


def env(written: Json) -> list[Json]:
    return [
        {"name": pair.get("key", ""), "value": pair.get("value", "")}
        for pair in written.get("env", ())
    ]


def pod_template(pod: Json) -> Json:
    return present(metadata=pod.get("metadata"), spec=_whole_numbers(pod.get("podSpec")))


def source(template: Json) -> Json:
    """The fields of a Task's spec that say what to run."""
    if container := template.get("container"):
        kept = {key: container.get(key) for key in ("image", "command", "args", "ports")}
        return {"container": present(**kept, env=env(container), resources=resources(container))}
    if pod := template.get("k8sPod"):
        name = template.get("config", {}).get("primary_container_name")
        return {
            "podTemplate": pod_template(pod),
            "primaryContainer": name or pod.get("primaryContainerName", ""),
        }
    raise ConfigError("it has neither a container nor a pod. Give `pyflyte package` an --image")


def containers(spec: Json) -> list[Json]:
    """Returns the containers whose arguments may have placeholders. They are validated later."""
    if "container" in spec:
        return [spec["container"]]
    found = spec["podTemplate"].get("spec", {}).get("containers")
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def primary(spec: Json) -> Json:
    name = spec.get("primaryContainer")
    for container in containers(spec):
        if container.get("name") == name:
            return container
    raise ConfigError(f"its pod has no container {name!r}. Check primary_container_name")


def words(container: Json) -> list[str]:
    parts = (part for key in ("command", "args") if isinstance(part := container.get(key), list))
    return [word for part in parts for word in part if isinstance(word, str)]


def share_memory(spec: Json, memory: Json) -> None:
    name = memory.get("mountName", "flyte-shared-memory")
    folder = present(medium="Memory", sizeLimit=memory.get("sizeLimit"))
    spec["volumes"] = [{"name": name, "emptyDir": folder}]
    mounts = primary(spec).setdefault("volumeMounts", [])
    if isinstance(mounts, list):
        mounts.append({"name": name, "mountPath": memory.get("mountPath", "/dev/shm")})


def _whole_numbers(value: Any) -> Any:
    """A Struct has only floats, and no field of a pod takes one."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
