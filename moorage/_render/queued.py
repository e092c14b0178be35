"""Checks a Job, another operator's job or a pod of a file, and prepares it for the queue.

The admission policy has the same rules, but it can name neither the file nor the line.
"""

from collections.abc import Iterator

from controller import Json
from controller.errors import ConfigError
from mappers.labels import PRIORITY, QUEUED, RUN, SUSPENDED, annotations_of, labels_of
from moorage._copies import clean_copy, for_creation, put_in_queue
from moorage._render import checks
from moorage._render.documents import Document
from moorage._render.schema import FieldError
from reconcilers.api.queued import KUEUE_QUEUE, NO_NODE_NAME, RAY_JOB, priority_of
from reconcilers.pods import POD
from reconcilers.workloads import pod_sets

_ANY_FIELDS: Json = {"properties": {}, "x-kubernetes-preserve-unknown-fields": True}
_WITH_SPEC: Json = _ANY_FIELDS | {"properties": {"spec": {"type": "object"}}, "required": ["spec"]}


def queued_job(document: Document) -> tuple[Json, list[str]]:
    """Returns the object to create, and notes for its author. Raises `ConfigError`."""
    checks.accepted(document, _WITH_SPEC)
    title = document.title
    checks.refuse(document, _other_owners(document.obj, title))
    try:
        job = clean_copy(document.obj)
        checks.refuse(document, _policy_rules(job, title))
        notes = put_in_queue(job)
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        # Only the API server has the schema, so any field may have any type here.
        cause = error if isinstance(error, ValueError) else "a field has the wrong type"
        raise ConfigError(f"{document.where(('spec',))}: {title} is not valid: {cause}") from None
    if job["kind"] == POD.name and job["spec"].get("restartPolicy", "Always") == "Always":
        notes.append(
            "it restarts for ever, and so never ends. To run it once: restartPolicy: Never"
        )
    return job, [f"{document.where()}: {title}: {note}" for note in notes]


def companion(document: Document) -> Json:
    """Returns the ConfigMap or Service to create. Raises `ConfigError`."""
    checks.accepted(document, _ANY_FIELDS)
    return for_creation(document.obj)


def _other_owners(job: Json, title: str) -> Iterator[FieldError]:
    labels, at = labels_of(job), ("metadata", "labels")
    if KUEUE_QUEUE in labels:
        fix = "Remove the label to queue it here, or use `kubectl apply` to leave it with Kueue"
        yield (*at, KUEUE_QUEUE), f"gives {title} to Kueue, and Moorage leaves it alone. {fix}"
    if labels.get(QUEUED) not in (None, "true"):
        fix = "Remove the label, or create it with `kubectl apply`"
        yield (*at, QUEUED), f"is {labels[QUEUED]!r}, which keeps {title} out of the queue. {fix}"
    elif RUN in labels and QUEUED not in labels:
        fix = "Submit that job, or remove the label"
        yield (*at, RUN), f"makes {title} a part of a Task or an AppWrapper. {fix}"


def _policy_rules(job: Json, title: str) -> Iterator[FieldError]:
    """Raises `ValueError` if the pod templates cannot be read."""
    spec, at = job["spec"], ("metadata", "annotations")
    if job["kind"] == RAY_JOB.name and spec.get("clusterSelector"):
        cause = f"runs {title} on an existing cluster, and KubeRay cannot suspend such a job"
        fix = "Give it a rayClusterSpec instead, or create it with `kubectl apply`"
        yield ("spec", "clusterSelector"), f"{cause}. {fix}"
    elif job["kind"] == RAY_JOB.name and spec.get("shutdownAfterJobFinishes") is False:
        cause = f"is false, and so KubeRay cannot suspend {title}"
        yield ("spec", "shutdownAfterJobFinishes"), f"{cause}. Set it to true"
    if any(each.spec.get("nodeName") for each in pod_sets(job)):
        yield ("spec",), f"of {title} names a node, but {NO_NODE_NAME}"
    if priority_of(job) is None:
        yield (*at, PRIORITY), 'should be a whole number of up to 9 digits, such as "10"'
    if annotations_of(job).get(SUSPENDED, "false") not in ("true", "false"):
        yield (*at, SUSPENDED), 'should be "true" or "false"'
