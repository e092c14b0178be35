"""Links to the logs of an attempt's containers."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from urllib.parse import quote

from reconcilers.api.task import LogLink, TaskIdentity
from reconcilers.pods import container_statuses
from reconcilers.task.data.placeholders import fill
from reconcilers.task.phases import LogSource
from reconcilers.task.plugin import Attempt
from reconcilers.task.settings import LogSettings
from reconcilers.times import seconds

_DASHBOARD = "/#!/log/{{.namespace}}/{{.podName}}/pod?namespace={{.namespace}}"
_CLOUDWATCH_STREAM = (
    "var.log.containers.{{.podName}}_{{.namespace}}_{{.containerName}}-{{.containerID}}.log"
)


def links(sources: Sequence[LogSource], attempt: Attempt, now: float) -> list[LogLink]:
    """Makes a link for each source and URI. A container that still runs finishes at `now`."""
    found = []
    for source in sources:
        variables = _variables(source, attempt, now)
        for name, uri, message_format in _templates(attempt.settings.logs):
            link = LogLink(name=name + source.suffix, uri=fill(uri, variables.get))
            if message_format:
                link.message_format = message_format
            found.append(link)
    return found


def _templates(settings: LogSettings) -> Iterator[tuple[str, str, str | None]]:
    if settings.kubernetes_enabled:
        yield "Kubernetes Logs", settings.kubernetes_url.rstrip("/") + _DASHBOARD, "json"
    if settings.cloudwatch_region and settings.cloudwatch_log_group:
        uri = (
            f"https://console.aws.amazon.com/cloudwatch/home?region={settings.cloudwatch_region}"
            f"#logEventViewer:group={settings.cloudwatch_log_group};stream={_CLOUDWATCH_STREAM}"
        )
        yield "Cloudwatch Logs", uri, "json"
    if settings.stackdriver_project:
        uri = (
            f"https://console.cloud.google.com/logs/viewer?project={settings.stackdriver_project}"
            f"&resource={settings.stackdriver_resource}"
            "&advancedFilter=resource.labels.pod_name%3D{{.podName}}"
        )
        yield "Stackdriver Logs", uri, "json"
    for template in settings.templates:
        for uri in template.template_uris:
            yield template.display_name, uri, template.message_format


def _variables(source: LogSource, attempt: Attempt, now: float) -> dict[str, str]:
    """The value of each placeholder by its name in lower case, escaped for any part of a URL."""
    task, identity = attempt.task.metadata, attempt.task.spec.identity or TaskIdentity()
    metadata, spec = source.pod["metadata"], source.pod.get("spec", {})
    status = next((s for s in container_statuses(source.pod) if s["name"] == source.container), {})
    texts = {
        "podName": metadata["name"],
        "podUID": metadata.get("uid"),
        "namespace": metadata.get("namespace") or task.namespace,
        "containerName": source.container,
        "containerID": status.get("containerID", "").rpartition("://")[2],
        "hostname": spec.get("hostname") or metadata["name"],
        "nodeName": spec.get("nodeName"),
        "logName": source.suffix,
        "generatedName": attempt.name,
        "taskID": identity.name or task.name,
        "taskVersion": identity.version,
        "taskProject": identity.project,
        "taskDomain": identity.domain,
        "taskRetryAttempt": str(attempt.number),
        "nodeID": task.name,  # a Task is an execution with one node
        "executionName": task.name,
        "executionProject": identity.project,
        "executionDomain": identity.domain,
    }
    if attempt.index is not None:
        parent = attempt.task.status.attempt
        texts |= {
            "subtaskExecutionIndex": str(attempt.index),
            "subtaskParentName": task.name,
            "subtaskRetryAttempt": str(attempt.number),
            "subtaskParentRetryAttempt": str(parent),
            "taskRetryAttempt": str(parent),
        }
    variables = {name.lower(): quote(text, safe="") for name, text in texts.items() if text}
    finished = status.get("state", {}).get("terminated", {}).get("finishedAt")
    for event, timestamp in (("start", metadata.get("creationTimestamp")), ("finish", finished)):
        time = datetime.fromtimestamp(seconds(timestamp) if timestamp else now, UTC)
        variables[f"podrfc3339{event}time"] = f"{time:%Y-%m-%dT%H:%M:%SZ}"
        variables[f"podunix{event}time"] = str(int(time.timestamp()))
    return variables
