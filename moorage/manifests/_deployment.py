"""The manager's pods, and what keeps them available and reachable."""

from controller import Json
from controller._manifests.container import (
    check_image,
    container_ports,
    container_security_context,
    pod_security_context,
    probe,
)
from controller.manifests import for_webhooks
from moorage.manifests._names import ACCOUNT, LABELS, NAMESPACE, metadata, name_for
from moorage.manifests._settings import FILE, SECRET, config_map
from moorage.settings import Settings
from moorage.wiring import SYNC_TIMEOUT_S
from reconcilers.queued.webhook import webhooks

_SETTINGS_FOLDER = "/etc/moorage"
_STARTUP_S = SYNC_TIMEOUT_S + 60  # The manager must give up before the probe does, and say why.
_STARTUP_POLL_S = 2
_WEBHOOK_ADDRESS = ":9443"
_CLUSTERS = "moorage-clusters"  # This Secret has the credentials for other clusters.
ADDRESS_KEYS = {
    "metrics": "metricsBindAddress",
    "health": "healthProbeBindAddress",
    "webhook": "webhookBindAddress",
}
"""The setting that gives each port's address."""


def deployment(settings: Settings, image: str) -> list[Json]:
    """Raises `ConfigError` for settings that cannot work in a pod, or do not belong there."""
    check_image(image, ACCOUNT)
    ports, settings_map = _ports(settings), config_map(settings)
    name, container = name_for(settings), _container(image, ports)
    if "webhook" in ports and settings.webhook_bind_address is None:
        container["env"] = [{"name": "MOORAGE_WEBHOOK_BIND_ADDRESS", "value": _WEBHOOK_ADDRESS}]
    pod = _pod(name, container, settings_map["metadata"]["name"])
    if settings.app_wrapper.spokes or settings.task.ray.remote_cluster_config.enabled:
        pod["volumes"].append({"name": "clusters", "secret": {"secretName": _CLUSTERS}})
        mount = {"name": "clusters", "mountPath": f"/etc/{_CLUSTERS}", "readOnly": True}
        container["volumeMounts"].append(mount)
    spec = {
        "replicas": 2,
        "selector": _selector(name),
        "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "template": {"metadata": {"labels": _selector(name)["matchLabels"]}, "spec": pod},
    }
    budget = {
        "maxUnavailable": 1,
        "selector": _selector(name),
        "unhealthyPodEvictionPolicy": "AlwaysAllow",  # A crashing manager must not block a drain.
    }
    objects = [
        settings_map,
        _object("apps/v1", "Deployment", name, spec),
        _object("policy/v1", "PodDisruptionBudget", name, budget),
    ]
    if "metrics" in ports:
        port = {"name": "metrics", "port": ports["metrics"], "targetPort": "metrics"}
        service = {"selector": {**LABELS}, "ports": [port]}
        objects.append(_object("v1", "Service", f"{ACCOUNT}-metrics", service))
    return objects


def webhook(settings: Settings) -> list[Json]:
    """What makes the API server call the deployed manager for jobs that have opted in."""
    if "webhook" not in _ports(settings):
        return []
    objects = for_webhooks(
        ACCOUNT,
        webhooks(),
        namespace=NAMESPACE,
        pod_labels=_selector(ACCOUNT)["matchLabels"],
        namespaces=settings.namespaces,
    )
    for each in objects:
        each["metadata"]["labels"] = {**LABELS}
    return objects


def _pod(name: str, container: Json, settings_map: str) -> Json:
    return {
        "serviceAccountName": name,
        "enableServiceLinks": False,  # Our Service's variables would look like settings.
        "securityContext": pod_security_context(),
        "topologySpreadConstraints": [
            {
                "maxSkew": 1,
                "topologyKey": "kubernetes.io/hostname",
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": _selector(name),
                "matchLabelKeys": ["pod-template-hash"],  # This ignores an older revision's pods.
            }
        ],
        "containers": [container],
        "volumes": [
            {"name": "settings", "configMap": {"name": settings_map}},
            {"name": "tmp", "emptyDir": {}},
        ],
    }


def _container(image: str, ports: dict[str, int]) -> Json:
    listed = [{"name": name, "containerPort": port} for name, port in ports.items()]
    return {
        "name": "manager",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "args": ["run", "--leader-elect", "--config", f"{_SETTINGS_FOLDER}/{FILE}"],
        "envFrom": [{"secretRef": {"name": SECRET, "optional": True}}],
        **({"ports": listed} if listed else {}),
        **(_probes() if "health" in ports else {}),
        # CPU has no limit, because a throttled leader would be late to renew its Lease.
        # The memory follows from the sizing table in docs/performance.md.
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "1Gi"}},
        "securityContext": container_security_context(),
        "terminationMessagePolicy": "FallbackToLogsOnError",  # This shows why a start failed.
        "volumeMounts": [
            {"name": "settings", "mountPath": _SETTINGS_FOLDER, "readOnly": True},
            {"name": "tmp", "mountPath": "/tmp"},
        ],
    }


def _probes() -> Json:
    def with_limit(path: str, period_s: int, failures: int) -> Json:
        return probe(path, period_s) | {"failureThreshold": failures}

    return {
        "startupProbe": with_limit("/readyz", _STARTUP_POLL_S, _STARTUP_S // _STARTUP_POLL_S),
        "readinessProbe": with_limit("/readyz", 10, 3),
        "livenessProbe": with_limit("/healthz", 20, 3),
    }


def addresses(settings: Settings) -> dict[str, str]:
    """What each port of the pod is bound to."""
    given = settings.webhook_bind_address
    webhook = _WEBHOOK_ADDRESS if given is None else given
    return {
        "metrics": settings.metrics_bind_address,
        "health": settings.health_probe_bind_address,
        "webhook": "0" if settings.mode == "runner" else webhook,
    }


def _ports(settings: Settings) -> dict[str, int]:
    return container_ports(addresses(settings), ADDRESS_KEYS)


def _selector(name: str) -> Json:
    return {"matchLabels": LABELS | {"app.kubernetes.io/instance": name}}


def _object(api_version: str, kind: str, name: str, spec: Json) -> Json:
    own = metadata(name, NAMESPACE)
    return {"apiVersion": api_version, "kind": kind, "metadata": own, "spec": spec}
