"""The pod that every plugin starts from: the Task's own, with the platform's settings applied."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Self

from controller import Json
from mappers.labels import APPWRAPPER
from reconcilers.api.job import BadSpec
from reconcilers.api.task import PodMetadata, Resources
from reconcilers.task.data.placeholders import escape, fill_word
from reconcilers.task.plugin import Attempt
from reconcilers.task.pod import placement
from reconcilers.task.pod.environment import environment, without_overridden
from reconcilers.task.pod.merge import underlay
from reconcilers.task.pod.resources import size
from reconcilers.task.pod.source import (
    all_containers,
    base_template_of,
    default_affinity_of,
    source_of,
)
from reconcilers.workloads import walk

_COMMAND = ("command", "args")
_OWNER_LABELS = ("moorage.dev/", APPWRAPPER)  # with these, a pod could pass for another job's
_KUBECTL_ANNOTATIONS = "kubectl.kubernetes.io/"


@dataclass
class BasePod:
    """Shares nothing with the Task or the settings, so a plugin may change any of it."""

    metadata: Json
    spec: Json
    primary: Json
    """The container, inside `spec`, whose exit decides the outcome."""
    argv: list[str]
    """The primary's command and args as its program sees them. In `primary` they are escaped."""

    def template(self) -> Json:
        return {"metadata": self.metadata, "spec": self.spec}

    def as_role(self, name: str, *, keep_command: bool = False) -> Self:
        """Rename the primary and put it first, where operators look for their own container."""
        if any(e["name"] == name and e is not self.primary for e in all_containers(self.spec)):
            raise BadSpec(
                f"spec.podTemplate: this kind of job needs the name {name!r} for the primary "
                "container, and another container has it: rename that one"
            )
        for node in walk(self.spec):
            reference = node.get("resourceFieldRef")
            if (
                isinstance(reference, dict)
                and reference.get("containerName") == self.primary["name"]
            ):
                reference["containerName"] = name
        self.primary["name"] = name
        self.spec["containers"].sort(key=lambda each: each is not self.primary)
        if not keep_command:
            for part in _COMMAND:
                self.primary.pop(part, None)
        return self


def base_pod(
    attempt: Attempt,
    *,
    image: str | None = None,
    resources: Resources | None = None,
    interruptible: bool | None = None,
) -> BasePod:
    """A new pod on each call. Raises `BadSpec`.

    The keywords are for one role of a distributed job. An `image`, and `resources` with any entry,
    replace the primary's before defaults, caps and tolerations are worked out.
    """
    settings, name = attempt.settings.pod, attempt.primary_container
    if interruptible is None:
        interruptible = attempt.interruptible
    spec, fields = source_of(attempt)
    base = base_template_of(attempt)

    primary = _container(spec, name)
    primary["image"] = image or primary.get("image", "")
    for container in spec["containers"]:
        _fill_command(container, attempt, fields[container["name"]])
        container["env"] = container.get("env", []) + environment(attempt)
    words = {part: primary[part] for part in _COMMAND if primary.get(part)}
    primary.update({part: [escape(word) for word in words[part]] for part in words})

    _size_containers(spec, attempt, fields, resources)
    placement.tolerate(spec, settings, interruptible=interruptible)
    placement.select_nodes(spec, settings, interruptible=interruptible)
    _fill_unset(spec, primary, attempt)

    spec = underlay(spec, name, base.get("spec", {}))
    for container in all_containers(spec):
        field = fields.get(container["name"], "the base PodTemplate")
        if not container.get("image"):
            raise BadSpec(f"{field}.image is missing: name the image to run")
        size(container, settings, f"{field}.resources")  # the caps hold for the template too
        if "env" in container:
            container["env"] = without_overridden(container["env"])
    placement.require_nodes(
        spec, settings, attempt.task.spec.accelerator, interruptible=interruptible
    )

    primary = _container(spec, name)
    argv = [word for part in _COMMAND for word in words.get(part) or primary.get(part, ())]
    return BasePod(_pod_metadata(attempt, base.get("metadata", {})), spec, primary, argv)


def run_metadata(attempt: Attempt) -> Json:
    """Labels and annotations for the attempt's object: the defaults, then the Task's own."""
    return _layered(_default_metadata(attempt), _task_metadata(attempt))


def _container(spec: Json, name: str) -> Json:
    container: Json = next(each for each in spec["containers"] if each["name"] == name)
    return container


def _fill_command(container: Json, attempt: Attempt, field: str) -> None:
    for part in _COMMAND:
        for index, word in enumerate(container.get(part, ())):
            container[part][index] = fill_word(word, attempt, f"{field}.{part}[{index}]")


def _size_containers(
    spec: Json, attempt: Attempt, fields: Mapping[str, str], of_role: Resources | None
) -> None:
    for container in all_containers(spec):
        is_primary = container["name"] == attempt.primary_container
        field = f"{fields[container['name']]}.resources"
        if is_primary and of_role and (of_role.requests or of_role.limits or of_role.claims):
            container["resources"], field = of_role.to_json(nulls=False), "a role's resources"
        size(container, attempt.settings.pod, field, complete=is_primary)


def _fill_unset(spec: Json, primary: Json, attempt: Attempt) -> None:
    settings = attempt.settings.pod
    account = (
        spec.get("serviceAccount")  # the field's old name, which still counts
        or attempt.task.spec.service_account_name
        or settings.default_service_account
    )
    for holder, field, default in (
        (spec, "restartPolicy", "Never"),
        (spec, "serviceAccountName", account),
        (spec, "schedulerName", settings.scheduler_name),
        (spec, "affinity", default_affinity_of(attempt)),
        (spec, "securityContext", settings.default_pod_security_context),
        (spec, "dnsConfig", settings.default_pod_dns_config),
        (primary, "securityContext", settings.default_security_context),
        # This is how the end of a failed program's log gets into the pod's status.
        (primary, "terminationMessagePolicy", "FallbackToLogsOnError"),
    ):
        if default and not holder.get(field):
            holder[field] = deepcopy(default)
    if settings.enable_host_networking_pod is not None:
        spec["hostNetwork"] = settings.enable_host_networking_pod


def _pod_metadata(attempt: Attempt, of_base: Json) -> Json:
    template = attempt.task.spec.pod_template
    own = (template.metadata if template else None) or PodMetadata()
    return _layered(
        of_base, _default_metadata(attempt), own.to_json(nulls=False), _task_metadata(attempt)
    )


def _default_metadata(attempt: Attempt) -> Json:
    settings = attempt.settings.pod
    return {"labels": settings.default_labels, "annotations": settings.default_annotations}


def _task_metadata(attempt: Attempt) -> Json:
    metadata = attempt.task.metadata
    return {
        "labels": metadata.labels,
        "annotations": _without(metadata.annotations, _KUBECTL_ANNOTATIONS),
    }


def _layered(*layers: Json) -> Json:
    """Later layers win."""
    labels, annotations = (
        {key: value for layer in layers for key, value in layer.get(part, {}).items()}
        for part in ("labels", "annotations")
    )
    return {"labels": _without(labels, *_OWNER_LABELS), "annotations": _without(annotations)}


def _without(entries: Mapping[str, str], *prefixes: str) -> dict[str, str]:
    return {key: entries[key] for key in sorted(entries) if not key.startswith(prefixes)}
