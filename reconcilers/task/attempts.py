"""The current attempt of a Task, and the object that it creates. Pure."""

import re
from math import ceil
from typing import Any

from pydantic import ValidationError

from controller import Client, Json, Kind
from mappers import labels
from reconcilers.admission import Shape, apply_placement, shape_of
from reconcilers.api.job import BadSpec, QueueStatus, Topology, annotated_time_limit
from reconcilers.api.task import Task, TaskSpec
from reconcilers.copies import json_copy
from reconcilers.jobs import AttemptObjects
from reconcilers.jobs.obstacles import Malformed
from reconcilers.settings import format_duration, parse_duration
from reconcilers.task.phases import ErrorKind, Phase
from reconcilers.task.plugin import Attempt, Config, Plugin
from reconcilers.task.pod.base import run_metadata
from reconcilers.task.pod.placement import accelerator_words
from reconcilers.task.settings import TaskSettings
from reconcilers.times import seconds
from reconcilers.workloads import is_pod_template, walk

NETWORK_POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
SERVICE = Kind("v1", "Service", "services")
_HASH_LENGTH = 5  # enough to tell a Task from an earlier one of its name


def attempt_of(
    task: Task,
    plugin: Plugin[Any],
    kind: Kind,
    settings: TaskSettings,
    base_template: Json | None = None,
) -> Attempt:
    interruptions = (task.status.system_failures or 0) + (task.status.disruptions or 0)
    interruptible = is_interruptible(task.spec, interruptions, settings)
    name = object_name(task, plugin)
    return Attempt(task, task.status.attempt, name, kind, interruptible, settings, base_template)


def is_interruptible(spec: TaskSpec, interruptions: int, settings: TaskSettings) -> bool:
    threshold = settings.interruptible_failure_threshold
    if threshold <= 0:
        threshold += settings.system_retries + 1
    return bool(spec.interruptible) and interruptions < threshold


def time_limit(task: Task) -> float:
    """Raises `BadSpec`."""
    return duration(task.spec.timeout, "timeout") or annotated_time_limit(task.metadata.annotations)


def deadline(task: Task, admitted: QueueStatus, started: float) -> tuple[float, str] | None:
    """When an attempt must end, and its limit in words."""
    limits = []
    if timeout := duration(task.spec.timeout, "timeout") or 0.0:
        # Stored times are rounded down, so a second is added to give it all of its time.
        limits.append((started + 1 + timeout, str(task.spec.timeout)))
    if admitted.deadline and (limit := admitted.time_limit_seconds or 0) != ceil(timeout):
        limits.append((seconds(admitted.deadline), f"its time limit of {format_duration(limit)}"))
    return min(limits, default=None)


def deleted_by_others(subject: str, *, is_gone: bool) -> Phase:
    code = "ResourceDeletedExternally" if is_gone else "UnexpectedObjectDeletion"
    return Phase.retryable(code, f"{subject} was deleted by someone else", ErrorKind.SYSTEM)


def bad_spec(error: BadSpec) -> Phase:
    code = error.code if isinstance(error, Malformed) else "BadTaskSpecification"
    return Phase.permanent(code, str(error))


def config_of(plugin: Plugin[Config], task: Task) -> Config:
    try:
        return plugin.config.model_validate((task.spec.model_extra or {}).get(plugin.name) or {})
    except ValidationError as error:
        problem = error.errors()[0]
        path = ".".join(map(str, ("spec", plugin.name, *problem["loc"])))
        raise BadSpec(f"{path}: {problem['msg']}") from None


def object_name(task: Task, plugin: Plugin[Any]) -> str:
    """A DNS-1035 label, as Ray, MPI and any Service need: a letter first, and no dots."""
    suffix = f"-{task.run[:_HASH_LENGTH]}-{task.status.attempt}"
    stem = re.sub(r"^(?![a-z])", "t", task.metadata.name.replace(".", "-"))
    return stem[: plugin.longest_name - len(suffix)].rstrip("-") + suffix


def duration(text: str | None, field: str) -> float | None:
    """The schema checks the form of these, but cannot see that one is too long."""
    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise BadSpec(f"spec.{field}: {error}") from None


def build(plugin: Plugin[Any], attempt: Attempt, admitted: QueueStatus | None = None) -> Json:
    """The object to create, less its owner, and placed if it is `admitted`. Raises `BadSpec`."""
    task = attempt.task
    duration(task.spec.timeout, "timeout")
    config = attempt.config or config_of(plugin, task)
    try:
        # A copy, since a plugin may use one mapping in several places.
        obj = json_copy(plugin.build(config, attempt))
    except BadSpec:
        raise
    except Exception as error:  # it is pure, so another try would end the same way
        raise BadSpec(f"the plugin {plugin.name} cannot build this Task: {error!r}") from error
    obj = {"apiVersion": attempt.kind.api_version, "kind": attempt.kind.name, "metadata": {}} | obj
    obj["metadata"] = run_metadata(attempt) | obj["metadata"]
    obj["metadata"].update(name=attempt.name, namespace=task.metadata.namespace)
    ours = _labels(plugin, attempt)
    for node in walk(obj):
        if node is obj or is_pod_template(node):
            node.setdefault("metadata", {}).setdefault("labels", {}).update(ours)
    try:
        topology = topology_of(task) if admitted else None
        apply_placement(plugin.pod_sets(obj), admitted or QueueStatus(), topology)
    except ValueError as error:
        raise BadSpec(str(error)) from None
    return obj


def services(plugin: Plugin[Any], attempt: Attempt) -> list[Json]:
    """The Service that goes with the object, if there is one. Raises `BadSpec`."""
    if not (plugin.service and (spec := plugin.service(config_of(plugin, attempt.task), attempt))):
        return []
    metadata = run_metadata(attempt)
    metadata["labels"] |= _labels(plugin, attempt)
    metadata |= {"name": attempt.name, "namespace": attempt.task.metadata.namespace}
    head = {"apiVersion": SERVICE.api_version, "kind": SERVICE.name}
    return [head | {"metadata": metadata, "spec": spec}]


def _labels(plugin: Plugin[Any], attempt: Attempt) -> dict[str, str]:
    ours = {
        labels.TASK: attempt.task.metadata.name,
        labels.TASK_UID: attempt.task.metadata.uid,
        labels.ATTEMPT: str(attempt.number),
        labels.PLUGIN: plugin.name,
        labels.RUN: attempt.run,
    }
    return ours if attempt.index is None else ours | {labels.INDEX: str(attempt.index)}


def to_check(plugin: Plugin[Any], attempt: Attempt, remote: Client | None = None) -> AttemptObjects:
    """Raises `BadSpec`."""
    obj, namespace = build(plugin, attempt), attempt.task.metadata.namespace
    objects = [obj, *services(plugin, attempt)]
    return AttemptObjects(
        namespace, objects, list(plugin.pod_sets(obj)), is_built_by_us=True, remote=remote
    )


def network_policy(obj: Json) -> Json:
    """Lets only pods of its own namespace reach those of an attempt. It goes with that object."""
    metadata = obj["metadata"]
    owner = {field: obj[field] for field in ("apiVersion", "kind")}
    owner |= {field: metadata[field] for field in ("name", "uid")}
    pods = {"matchLabels": {labels.RUN: labels.labels_of(obj)[labels.RUN]}}
    return {
        "apiVersion": NETWORK_POLICY.api_version,
        "kind": NETWORK_POLICY.name,
        "metadata": {
            "name": metadata["name"],
            "namespace": metadata["namespace"],
            "ownerReferences": [owner],
        },
        "spec": {
            "podSelector": pods,
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [{"podSelector": {}}]}],
        },
    }


def topology_of(task: Task) -> Topology | None:
    return task.spec.topology or Topology.from_annotations(task.metadata.annotations)


def shape(plugin: Plugin[Any], attempt: Attempt) -> Shape:
    """Raises `BadSpec`."""
    obj, aliases = (
        build(plugin, attempt),
        accelerator_words(attempt.task.spec.accelerator, attempt.settings.pod),
    )
    try:
        return shape_of(plugin.pod_sets(obj), aliases=aliases)
    except ValueError as error:
        raise BadSpec(str(error)) from None
