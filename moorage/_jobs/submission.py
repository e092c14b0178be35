"""Turns a file's documents into the objects to create, with every check that needs no cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from controller import Json
from controller._yaml import KeyPath
from controller.errors import ConfigError, Error
from mappers.labels import PRIORITY
from moorage._code import Archive
from moorage._copies import for_creation
from moorage._jobs.kinds import KINDS, VIEWS
from moorage._jobs.kinds.appwrapper import ITEMS
from moorage._render.documents import Document
from moorage._render.kinds import COMPANION_KINDS, JOB_KINDS, kind_of, no_job_among, why_not_a_job
from moorage._render.objects import render_each
from moorage._render.queued import companion, queued_job
from moorage._render.schema import without_nulls
from moorage._render.v1beta2 import refuse_v1beta2
from moorage._sweep.shell import shell_notes
from moorage.manifests import crds
from moorage.settings import Settings
from reconcilers.api.queued import priority_of
from reconcilers.api.summary import TASK
from reconcilers.appwrapper.settings import AllowedKind
from reconcilers.pods import section


@dataclass(frozen=True)
class Submission:
    document: Document
    obj: Json
    """A job, or a ConfigMap or a Service that comes with the jobs."""
    children: dict[KeyPath, Json] = field(default_factory=dict)
    """What the job would create under the default settings, by the field that describes each."""
    notes: Sequence[str] = ()
    archive: Archive | None = None
    """The folder of a Task's `spec.code`, once it is packed."""

    @property
    def is_job(self) -> bool:
        return self.obj["kind"] in VIEWS

    @property
    def is_task(self) -> bool:
        return bool(self.obj["kind"] == TASK.name)

    @property
    def namespace(self) -> str:
        return str(self.obj["metadata"]["namespace"])

    @property
    def name(self) -> str | None:
        """None if the server is to generate one."""
        return self.obj["metadata"].get("name") or None

    def name_is_taken(self, remark: str = "") -> Error:
        where = self.document.where(("metadata", "name"))
        generate = "leave out --name" if where == "--name" else "use metadata.generateName"
        return Error(
            f"{where}: {self.document.title} already exists"
            f"{remark}. Delete it, choose another name, or {generate}"
        )


def with_namespaces(
    documents: Sequence[Document], asked: str | None, default: str
) -> list[Document]:
    """Raises `ConfigError` for a document that cannot be submitted, or names another namespace."""
    refuse_v1beta2(documents)
    if others := [each for each in documents if kind_of(each) not in JOB_KINDS + COMPANION_KINDS]:
        raise ConfigError("\n".join(map(why_not_a_job, others)))
    if not any(kind_of(each) in JOB_KINDS for each in documents):
        raise no_job_among(documents)
    result = []
    for document in documents:
        if isinstance(metadata := document.obj.get("metadata"), dict):
            own = metadata.get("namespace")
            if own and asked and own != asked:
                problem = f"is {own}, but --namespace is {asked}. Remove one of the two"
                raise ConfigError(document.mistake(("metadata", "namespace"), problem))
            metadata = metadata | {"namespace": own or default}
            document = replace(document, obj=document.obj | {"metadata": metadata})
        result.append(document)
    return result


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
    """Raises `ConfigError`, with the file and the line.

    The jobs come last, so that none starts before a ConfigMap or a Service that it needs.
    """
    ours = _own_jobs([each for each in documents if kind_of(each) in KINDS], templates, priority)
    submissions = []
    for document in documents:
        if (kind := kind_of(document)) in KINDS:
            submissions.append(next(ours))
        elif kind in COMPANION_KINDS:
            submissions.append(Submission(document, companion(document)))
        else:
            submissions.append(_labelled_job(document, priority))
    _refuse_repeated_names(submissions)
    return sorted(submissions, key=lambda each: each.is_job)


def _own_jobs(
    documents: Sequence[Document], templates: Sequence[Json], priority: int | None
) -> Iterator[Submission]:
    settings = Settings()
    # Every kind is allowed here. The manager's settings decide, and a tenant cannot read them.
    wrapping = settings.app_wrapper.model_copy(
        update={"allowed_kinds": list(_wrapped_kinds(documents))}
    )
    bases = [Document(each, {(): f"PodTemplate {each['metadata']['name']}"}) for each in templates]
    settings = settings.model_copy(update={"app_wrapper": wrapping})
    objects, _ = render_each([*documents, *bases], settings)
    schemas = {
        each["spec"]["names"]["kind"]: each["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        for each in crds()
    }
    for document, children in zip(documents, objects, strict=True):
        kind = document.obj["kind"]
        job = for_creation(without_nulls(document.obj, schemas[kind]))
        if priority is not None:
            job["spec"] = job.get("spec", {"resources": {}}) | {"priority": priority}
        own = dict(zip(VIEWS[kind].child_paths(job), children, strict=False))
        yield Submission(document, job, own, shell_notes(job) if kind == TASK.name else ())


def _labelled_job(document: Document, priority: int | None) -> Submission:
    job, notes = queued_job(document)
    if priority is not None:
        section(job, "metadata", "annotations")[PRIORITY] = str(priority)
        if priority_of(job) is None:
            raise ConfigError(f"--priority is too large for {document.title}. Use up to 9 digits")
    return Submission(document, job, notes=notes)


def _refuse_repeated_names(submissions: Sequence[Submission]) -> None:
    seen: dict[tuple[str, str, str], Document] = {}
    for each in submissions:
        document, metadata = each.document, each.obj["metadata"]
        key = each.obj["kind"], metadata["namespace"], (name := metadata.get("name"))
        if name and (first := seen.setdefault(key, document)) is not document:
            problem = f"is {name}, as at {first.where()}. Rename one of the two"
            raise ConfigError(document.mistake(("metadata", "name"), problem))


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
