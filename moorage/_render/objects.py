"""Builds what the first attempt of each job would create, with the manager's own functions."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from controller import Json, Key, Kind
from controller.errors import ConfigError
from controller.manifests import crd
from moorage._render import checks
from moorage._render.documents import Document
from moorage._render.kinds import COMPANION_KINDS, JOB_KINDS, QUEUED_KINDS, kind_of, no_job_among
from moorage._render.queued import companion, queued_job
from moorage._render.v1beta2 import refuse_v1beta2
from moorage.settings import Settings
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.api.job import BadSpec
from reconcilers.appwrapper.demand import shape_of_wrapper
from reconcilers.appwrapper.items import build_all, wrapped_items
from reconcilers.task import Task, attempts, registry
from reconcilers.task.crd import task_crd
from reconcilers.task.data.placeholders import names_in
from reconcilers.task.executor import POD_TEMPLATE

_TASK, _APPWRAPPER = Task.__definition__.kind, AppWrapper.__definition__.kind
_STAND_IN = "s3://your-bucket/moorage"
_LOCATIONS = (  # These placeholders contain the store's location.
    *("input", "inputprefix", "outputprefix", "rawoutputdataprefix", "checkpointoutputprefix"),
    "tasktemplatepath",
)


def render(
    documents: Sequence[Document], settings: Settings, api_versions: Sequence[str] = ()
) -> tuple[list[Json], list[str]]:
    """Returns the objects, and notes on what was skipped or assumed. Raises `ConfigError`."""
    objects, notes = render_each(documents, settings, api_versions)
    return [obj for of_document in objects for obj in of_document], notes


def render_each(
    documents: Sequence[Document], settings: Settings, api_versions: Sequence[str] = ()
) -> tuple[list[list[Json]], list[str]]:
    """As `render`, with a list for each job or companion. A Task's begins with its workload."""
    refuse_v1beta2(documents)
    kinds = [kind_of(document) for document in documents]
    if not set(JOB_KINDS) & set(kinds):
        raise no_job_among(documents)
    templates = [
        checks.accepted(document, checks.POD_TEMPLATE)
        for document, kind in zip(documents, kinds, strict=True)
        if kind == POD_TEMPLATE
    ]
    renderer = _Renderer(settings, api_versions, {Key.of(each): each for each in templates})
    objects, notes = [], []
    for document, kind in zip(documents, kinds, strict=True):
        try:
            if kind == _TASK:
                objects.append(renderer.task(document))
            elif kind == _APPWRAPPER:
                objects.append(renderer.appwrapper(document))
            elif kind in QUEUED_KINDS:
                job, remarks = queued_job(document)
                objects.append([job])
                notes += remarks
            elif kind in COMPANION_KINDS:
                objects.append([companion(document)])
            elif kind != POD_TEMPLATE:
                notes.append(f"{document.where()}: skipped a {kind}")
        except BadSpec as error:
            where = document.where(_field_named_by(error))
            raise ConfigError(f"{where}: this {kind.name} would fail: {error}") from None
    if renderer.used_stand_in:
        notes.append(f"{_STAND_IN} stands in for the setting task.data.root, which is not set")
    return objects, notes


def _field_named_by(error: Exception) -> tuple[str | int, ...]:
    field = re.match(r"spec[\w.\[\]]*", str(error))
    keys = re.findall(r"\w+", field[0]) if field else ()
    return tuple(int(key) if key.isdecimal() else key for key in keys)


def _shows_store(task: Task) -> bool:
    return any(name in _LOCATIONS for name in names_in(task.spec))


def _schema(definition: Json) -> Json:
    return dict(definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"])


class _Renderer:
    def __init__(
        self, settings: Settings, api_versions: Sequence[str], templates: dict[Key, Json]
    ) -> None:
        self._settings = settings
        self._templates = templates
        self._plugins = registry.installed()
        self._versions = self._choose(api_versions)
        self.used_stand_in = False

    def _choose(self, api_versions: Sequence[str]) -> dict[str, str]:
        """Returns a version for each API group whose plugin would otherwise ask the cluster."""
        usual = {
            plugin.kind.group: plugin.default_version
            for plugin in self._plugins.values()
            if plugin.kind.version == "*"
        }
        chosen = {}
        for text in api_versions:
            group, _, version = text.rpartition("/")
            if group not in usual or not re.fullmatch(r"v[0-9]+((alpha|beta)[0-9]+)?", version):
                examples = " or ".join(map("/".join, usual.items()))
                raise ConfigError(
                    f"--api-version is {text!r}, but should be a plugin's group and a version, "
                    f"such as {examples}"
                )
            chosen[group] = version
        return chosen

    @cached_property
    def _task_schema(self) -> Json:
        return _schema(task_crd(self._plugins))

    @cached_property
    def _appwrapper_schema(self) -> Json:
        return _schema(crd(AppWrapper))

    def task(self, document: Document) -> list[Json]:
        obj = checks.accepted(document, self._task_schema)
        checks.refuse(document, checks.task_rules(obj, self._plugins))
        task, plugin = Task.model_validate(obj), self._plugins[registry.plugin_name(obj["spec"])]
        kind = plugin.kind
        if kind.version == "*":
            version = self._versions.get(kind.group, plugin.default_version)
            kind = Kind(f"{kind.group}/{version}", kind.name, kind.plural)
        settings = self._settings.task
        if no_store := settings.data.root is None:
            data = settings.data.model_copy(update={"root": _STAND_IN})
            settings = settings.model_copy(update={"data": data})
        attempt = attempts.attempt_of(task, plugin, kind, settings, self._base(task))
        if (
            no_store and task.spec.data and task.spec.data.inputs_uri
        ):  # The inputs cannot be read here.
            attempt = replace(attempt, inputs=lambda name: f"{{{{.inputs.{name}}}}}")
        built = attempts.build(plugin, attempt)
        self.used_stand_in |= no_store and _shows_store(task)
        attempts.shape(plugin, attempt)  # This raises if it cannot be queued.
        return [built, *attempts.services(plugin, attempt)]

    def _base(self, task: Task) -> Json | None:
        named, namespace = task.spec.pod_template_name, task.metadata.namespace
        name = named or self._settings.task.pod.default_pod_template_name or ""
        found = self._templates.get(Key(namespace, name))
        if named and found is None:
            raise BadSpec(
                f"spec.podTemplateName: the file has no PodTemplate {named} in {namespace}. "
                "Add it, after a line of ---"
            )
        return found and found.get("template")

    def appwrapper(self, document: Document) -> list[Json]:
        obj = checks.accepted(document, self._appwrapper_schema)
        checks.refuse(document, checks.appwrapper_rules(obj))
        wrapper = AppWrapper.model_validate(obj)
        wrapper.status.attempt = 1  # The first admission would set this.
        shape_of_wrapper(wrapper, self._settings.admission)
        items = wrapped_items(wrapper)
        allowed = {(each.group, each.kind) for each in self._settings.app_wrapper.allowed_kinds}
        for item in items:
            if (item.kind.group, item.kind.name) not in allowed:
                raise BadSpec(
                    f"{item.kind} may not be wrapped. If the cluster's appWrapper.allowedKinds "
                    "has it, pass those settings with --config"
                )
        return build_all(wrapper, items)
