"""The manager's settings, pods, Services and webhook."""

from typing import Any

from controller import Json
from moorage.manifests._chart.shared import ANY_NAMESPACE, ANY_SPOKES, IS_FIRST
from moorage.manifests._chart.template import (
    DERIVED,
    Action,
    Pipeline,
    given_items,
    given_key,
    given_keys,
    indented,
    items,
    keys,
    template,
)
from moorage.manifests._deployment import deployment, webhook
from moorage.manifests._names import DEFAULT_IMAGE, name_for
from moorage.manifests._settings import FILE
from moorage.settings import Settings

_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
_OF_POD = ("imagePullSecrets", "nodeSelector", "tolerations", "affinity")


def templates() -> dict[str, str]:
    return {"manager.yaml": _manager(), "webhook.yaml": _webhook()}


def default_values() -> Json:
    """The parts of the Deployment that values.yaml holds."""
    spec = deployment(Settings(), DEFAULT_IMAGE)[1]["spec"]
    pod = spec["template"]["spec"]
    (container,) = pod["containers"]
    for constraint in pod["topologySpreadConstraints"]:
        del constraint["labelSelector"]  # The template adds it, since it depends on the mode.
    return {
        "replicas": spec["replicas"],
        "imagePullPolicy": container["imagePullPolicy"],
        "resources": container["resources"],
        "podSecurityContext": pod["securityContext"],
        "topologySpreadConstraints": pod["topologySpreadConstraints"],
    }


def _manager() -> str:
    # A runner's name is unlike any other word in the objects, and a spoke adds a volume.
    settings = Settings.model_validate({"mode": "runner", "appWrapper": ANY_SPOKES})
    settings_map, workload, budget, service = deployment(settings, DEFAULT_IMAGE)
    settings_map["data"] = {FILE: Pipeline("SETTINGS")}
    service["spec"]["ports"][0]["port"] = Pipeline("$derived.port.metrics")
    workload["spec"]["replicas"] = Pipeline("int $.Values.replicas")
    _edit_pod(workload["spec"]["template"])
    parts = [
        DERIVED,
        settings_map,
        workload,
        budget,
        *items(IS_FIRST, items("if $derived.port.metrics", [service])),
    ]
    placeholders = {
        name_for(settings): "$derived.name",
        settings_map["metadata"]["name"]: "$derived.configMap",
    }
    # JSON is YAML too, and it escapes the line breaks that Helm would not indent.
    block = f"|\n    {Action('toPrettyJson ($.Values.settings | default dict) | nindent 4')}"
    return template(parts, placeholders).replace(str(Pipeline("SETTINGS")), block)


def _edit_pod(pod_template: Json) -> None:
    metadata, pod = pod_template["metadata"], pod_template["spec"]
    metadata["labels"] = metadata["labels"] | given_keys("$.Values.podLabels")
    metadata |= given_key("annotations", "$.Values.podAnnotations")
    del pod["securityContext"], pod["topologySpreadConstraints"]
    pod["containers"] = [_container(*pod["containers"])]
    pod["volumes"] = _with_clusters(pod["volumes"], "$.Values.volumes")
    pod |= given_key("securityContext", "$.Values.podSecurityContext")
    for key in _OF_POD:
        pod |= given_key(key, f"$.Values.{key}")
    pod |= keys("with $.Values.priorityClassName", {"priorityClassName": Pipeline("quote .")})
    pod |= given_key("topologySpreadConstraints", "$derived.topologySpreadConstraints")


def _container(container: Json) -> Json:
    unified = deployment(Settings(), DEFAULT_IMAGE)[1]["spec"]["template"]["spec"]["containers"][0]
    env = [*items("if $derived.setsWebhookAddress", unified["env"]), *given_items("$.Values.env")]
    port = {"name": Pipeline(".name"), "containerPort": Pipeline(".number")}
    probes = {name: container.pop(name) for name in _PROBES}
    del container["resources"], container["ports"]
    return {
        **container,
        "image": Pipeline("quote $.Values.image"),
        "imagePullPolicy": Pipeline("quote $.Values.imagePullPolicy"),
        "volumeMounts": _with_clusters(container["volumeMounts"], "$.Values.volumeMounts"),
        **keys("if or $derived.setsWebhookAddress $.Values.env", {"env": env}),
        **keys("with $derived.ports", {"ports": items("range .", [port])}),
        **keys("if $derived.port.health", probes),
        **given_key("resources", "$.Values.resources"),
    }


def _with_clusters(own: list[Json], values: str) -> list[Any]:
    *always, clusters = own
    return [*always, *items("if $derived.hasOtherClusters", [clusters]), *given_items(values)]


def _webhook() -> str:
    """It has neither a `caBundle` nor the Secret's data, so Helm leaves the manager's alone."""
    objects = webhook(Settings(namespaces=(ANY_NAMESPACE,)))
    for entry in objects[-1]["webhooks"]:
        terms = entry["namespaceSelector"]["matchExpressions"]
        (served,) = (term for term in terms if term.get("values") == [ANY_NAMESPACE])
        served["values"] = [indented("toYaml .")]
        if terms == [served]:
            selector = {"namespaceSelector": entry.pop("namespaceSelector")}
            entry |= keys("with $derived.namespaces", selector)
        else:
            at = terms.index(served)
            terms[at : at + 1] = items("with $derived.namespaces", [served])
    return template([DERIVED, *items("if $derived.port.webhook", objects)])
