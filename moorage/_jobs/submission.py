"""Turns a file's documents into the jobs to create, and makes every check that needs no cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from controller import Json
from controller._yaml import KeyPath
from controller.errors import ConfigError
from moorage._jobs.kinds import KINDS, VIEWS
from moorage._jobs.kinds.appwrapper import ITEMS
from moorage._render import render
from moorage._render.documents import Document
from moorage._render.objects import NOT_JOBS
from moorage._render.schema import without_nulls
from moorage.manifests import crds
from moorage.settings import Settings
from reconcilers.api.summary import APPWRAPPER, TASK
from reconcilers.appwrapper.settings import AllowedKind

_USER_METADATA = "name", "generateName", "namespace", "labels", "annotations"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@dataclass(frozen=True)
class Submission:
    document: Document
    job: Json
    children: dict[KeyPath, Json]
    """What the job would create under the default settings, by the field that describes each."""


def with_namespaces(
    documents: Sequence[Document], asked: str | None, default: str
) -> list[Document]:
    """Raises `ConfigError` for a document that is not a job, or names another namespace."""
    result = []
    for document in documents:
        kind, metadata = document.obj.get("kind"), document.obj.get("metadata")
        group = str(document.obj.get("apiVersion", TASK.api_version)).partition("/")[0]
        if isinstance(kind, str) and group not in (each.group for each in KINDS):
            raise ConfigError(_not_a_job(document))
        if group == TASK.group and isinstance(kind, str) and kind in NOT_JOBS:
            raise ConfigError(f"{document.where()}: a {kind} is not a job. {NOT_JOBS[kind]}")
        if group == APPWRAPPER.group and kind not in (None, APPWRAPPER.name):
            raise ConfigError(document.mistake(("kind",), f"is {kind!r}, but should be AppWrapper"))
        if isinstance(metadata, dict):
            own = metadata.get("namespace")
            if own and asked and own != asked:
                problem = f"is {own}, but --namespace is {asked}. Remove one of the two"
                raise ConfigError(document.mistake(("metadata", "namespace"), problem))
            metadata = metadata | {"namespace": own or default}
            document = Document(document.obj | {"metadata": metadata}, document.origins)
        result.append(document)
    return result


def _not_a_job(document: Document) -> str:
    version, kind = document.obj["apiVersion"], document.obj["kind"]
    for ours in KINDS:
        if kind == ours.name:
            problem = f"is {version}, but should be {ours.api_version}"
            return document.mistake(("apiVersion",), problem)
    return (
        f"{document.where()}: this is a {kind}, and only Tasks and AppWrappers wait in the queue. "
        "Wrap it in an AppWrapper, or move it to a file for `kubectl apply`"
    )


def pod_templates(documents: Sequence[Document]) -> set[tuple[str, str]]:
    """Returns the namespace and the name of each PodTemplate that a Task refers to."""
    named = (
        (_nested(each.obj, "metadata", "namespace"), _nested(each.obj, "spec", "podTemplateName"))
        for each in documents
    )
    return {pair for pair in named if all(part and isinstance(part, str) for part in pair)}


def prepare(
    documents: Sequence[Document], templates: Sequence[Json], priority: int | None
) -> list[Submission]:
    """Raises `ConfigError`, with the file and the line."""
    settings = Settings()
    # Every kind is allowed here. The manager's settings decide, and a tenant cannot read them.
    wrapping = settings.app_wrapper.model_copy(
        update={"allowed_kinds": list(_wrapped_kinds(documents))}
    )
    bases = [Document(each, {(): f"PodTemplate {each['metadata']['name']}"}) for each in templates]
    objects, _ = render([*documents, *bases], settings.model_copy(update={"app_wrapper": wrapping}))
    schemas = {
        each["spec"]["names"]["kind"]: each["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        for each in crds()
    }
    children, submissions = iter(objects), []
    seen: dict[tuple[str, str, str], Document] = {}
    for document in documents:
        kind = document.obj["kind"]
        job = _for_creation(without_nulls(document.obj, schemas[kind]), priority)
        namespace, name = job["metadata"]["namespace"], job["metadata"].get("name")
        if name and (first := seen.setdefault((kind, namespace, name), document)) is not document:
            problem = f"is {name}, as at {first.where()}. Rename one of the two"
            raise ConfigError(document.mistake(("metadata", "name"), problem))
        own = {path: next(children) for path in VIEWS[kind].child_paths(job)}
        submissions.append(Submission(document, job, own))
    return submissions


def user_metadata(metadata: Json) -> Json:
    """Returns the metadata without what the server, a controller or kubectl has added."""
    kept = {key: value for key in _USER_METADATA if (value := metadata.get(key))}
    for key in kept.keys() & {"labels", "annotations"}:
        kept[key] = {k: v for k, v in kept[key].items() if v is not None and k != _LAST_APPLIED}
    return {key: value for key, value in kept.items() if value}


def _for_creation(obj: Json, priority: int | None) -> Json:
    job = {key: value for key, value in obj.items() if key != "status"}
    job["metadata"] = user_metadata(obj["metadata"])
    if priority is not None:
        job["spec"] = job.get("spec", {"resources": {}}) | {"priority": priority}
    return job


def _wrapped_kinds(documents: Sequence[Document]) -> Iterator[AllowedKind]:
    for document in documents:
        items = _nested(document.obj, *ITEMS)
        for item in items if isinstance(items, list) else ():
            version, kind = (
                _nested(item, "generictemplate", key) for key in ("apiVersion", "kind")
            )
            group = str(version).rpartition("/")[0]
            yield AllowedKind.model_construct(group=group, kind=str(kind), plural="")


def _nested(value: Any, *keys: str) -> Any:
    """Reads a nested field of a document that has not been validated yet."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
