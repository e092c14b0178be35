"""The pod that every plugin starts from: the Task's own, with the platform's settings applied."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Self

from controller import Json
from mappers.labels import APPWRAPPER
from reconcilers.api.code import REQUEST, SENT
from reconcilers.api.job import BadSpec
from reconcilers.api.task import Resources
from reconcilers.task.data.placeholders import escape, fill_word, refuse_params
from reconcilers.task.plugin import Attempt
from reconcilers.task.pod import code, placement, validation
from reconcilers.task.pod.environment import environment, without_overridden
from reconcilers.task.pod.merge import merge_base_template
from reconcilers.task.pod.resources import apply_caps, default_size, remove_gpus
from reconcilers.task.pod.validation import all_containers
from reconcilers.workloads import walk

_COMMAND = ("command", "args")
_OWNER_LABELS = ("moorage.dev/", APPWRAPPER)  # with these, a pod could pass for another job's
_OF_THE_TASK_ALONE = ("kubectl.kubernetes.io/", SENT, REQUEST)  # prefixes of annotations


@dataclass
class BasePod:
    """A pod that shares nothing with the Task or the settings, so a plugin may change any of it."""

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
        old_name, self.primary["name"] = self.primary["name"], name
        for node in walk(self.spec):
            reference = node.get("resourceFieldRef")
            if isinstance(reference, dict) and reference.get("containerName") == old_name:
                reference["containerName"] = name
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
    inherits_gpus: bool = True,
) -> BasePod:
    """Builds a new pod on each call. Raises `BadSpec`.

    The keywords are for one role of a distributed job. An `image`, and `resources` with any entry,
    replace the primary's before defaults, caps and tolerations are worked out.
    """
    settings, name = attempt.settings.pod, attempt.primary_container
    if interruptible is None:
        interruptible = attempt.interruptible
    spec, fields = validation.task_pod_spec(attempt)
    base = validation.base_template_of(attempt)

    primary = _container(spec, name)
    primary["image"] = image or primary.get("image", "")
    for container in spec["containers"]:
        _fill_command(container, attempt, fields[container["name"]])
        container["env"] = container.get("env", []) + environment(attempt)
        refuse_params(container["env"], attempt)
    words = {part: primary[part] for part in _COMMAND if primary.get(part)}
    primary.update({part: [escape(word) for word in words[part]] for part in words})

    has_own_size = bool(resources and any(resources.to_json().values()))
    for container in all_containers(spec):
        field = f"{fields[container['name']]}.resources"
        if container is primary and has_own_size and resources:
            container["resources"], field = resources.to_json(nulls=False), "a role's resources"
        apply_caps(container, settings, field, {} if container is primary else None)
    if not (inherits_gpus or has_own_size):
        for container in (primary, *base.get("spec", {}).get("containers", ())):
            remove_gpus(container, settings)
    sized = merge_base_template(spec, name, base["spec"]) if base.get("spec") else spec
    placement.add_tolerations_and_selector(spec, sized, settings, interruptible=interruptible)
    _fill_unset(spec, primary, attempt)

    spec = merge_base_template(spec, name, base.get("spec", {}))
    for container in all_containers(spec):
        field = fields.get(container["name"], "the base PodTemplate")
        if not container.get("image"):
            raise BadSpec(f"{field}.image is missing: name the image to run")
        # A default fills in only what neither the Task nor the template has set.
        defaults = default_size(spec, settings) if container["name"] == name else None
        apply_caps(container, settings, f"{field}.resources", defaults)
        if "env" in container:
            container["env"] = without_overridden(container["env"])
    accelerator = attempt.task.spec.accelerator
    placement.add_node_affinity(spec, settings, accelerator, interruptible=interruptible)

    primary = _container(spec, name)
    code.add_folder(spec, primary, attempt)
    argv = [word for part in _COMMAND for word in words.get(part) or primary.get(part, ())]
    template = attempt.task.spec.pod_template
    own = template.metadata.to_json(nulls=False) if template and template.metadata else {}
    return BasePod(_metadata(attempt, base.get("metadata", {}), own), spec, primary, argv)


def run_metadata(attempt: Attempt) -> Json:
    """Labels and annotations for the attempt's object: the defaults, then the Task's own."""
    return _metadata(attempt, {}, {})


def _container(spec: Json, name: str) -> Json:
    container: Json = next(each for each in spec["containers"] if each["name"] == name)
    return container


def _fill_command(container: Json, attempt: Attempt, field: str) -> None:
    for part in _COMMAND:
        for index, word in enumerate(container.get(part, ())):
            container[part][index] = fill_word(word, attempt, f"{field}.{part}[{index}]")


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
        (spec, "affinity", validation.default_affinity_of(attempt)),
        (spec, "securityContext", settings.default_pod_security_context),
        (spec, "dnsConfig", settings.default_pod_dns_config),
        (primary, "workingDir", attempt.task.spec.code and code.FOLDER),
        (primary, "securityContext", settings.default_security_context),
        # This is how the end of a failed program's log gets into the pod's status.
        (primary, "terminationMessagePolicy", "FallbackToLogsOnError"),
    ):
        if default and not holder.get(field):
            holder[field] = deepcopy(default)
    if settings.enable_host_networking_pod is not None:
        spec["hostNetwork"] = settings.enable_host_networking_pod


def _metadata(attempt: Attempt, of_base: Json, of_pod: Json) -> Json:
    """Later sources win: the base template, the settings, the Task's pod, and then the Task."""
    settings, task = attempt.settings.pod, attempt.task.metadata
    labels = of_base.get("labels", {}) | settings.default_labels
    labels |= of_pod.get("labels", {}) | task.labels
    annotations = of_base.get("annotations", {}) | settings.default_annotations
    annotations |= of_pod.get("annotations", {}) | _without(task.annotations, *_OF_THE_TASK_ALONE)
    return {"labels": _without(labels, *_OWNER_LABELS), "annotations": _without(annotations)}


def _without(entries: Mapping[str, str], *prefixes: str) -> dict[str, str]:
    return {key: entries[key] for key in sorted(entries) if not key.startswith(prefixes)}
