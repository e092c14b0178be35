"""The Deployment that runs an operator in a cluster."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from controller._manifests.container import (
    check_image,
    container_ports,
    container_security_context,
    pod_security_context,
    probe,
)
from controller._manifests.installation import Installation
from controller._objects.kinds import Json

CERTIFICATE_FOLDER = "/etc/webhook-certificate"
_FLAGS = {
    "metrics": "--metrics-bind-address",
    "health": "--health-probe-bind-address",
    "webhook": "--webhook-bind-address",
}
# After the grace period, the manager needs this long to release the Lease and send Events.
_EXIT_S = 5


@dataclass(frozen=True)
class OperatorDeployment:
    """The settings of an operator's pods. It raises `ConfigError` for those that cannot work."""

    installation: Installation
    image: str
    args: Sequence[str]
    env: Sequence[Json]
    addresses: Mapping[str, str]
    """What each port is bound to, by the port's name."""
    has_election: bool
    grace_period: float | None
    certificate_secret: str | None
    """A Secret with the webhooks' certificate, to be mounted in `CERTIFICATE_FOLDER`."""

    def manifest(self) -> Json:
        name = self.installation.name
        check_image(self.image, name)
        return self.installation.namespaced("apps/v1", "Deployment", name, spec=self._spec())

    def _spec(self) -> Json:
        labels, container = self.installation.labels, self._container()
        pod: Json = {
            "serviceAccountName": self.installation.name,
            "enableServiceLinks": False,  # A Service's variables could pass for settings.
            "securityContext": pod_security_context(),
            "containers": [container],
            "volumes": [{"name": "tmp", "emptyDir": {}}],
        }
        if self.certificate_secret:
            volume = {"name": "certificate"}
            pod["volumes"].append(volume | {"secret": {"secretName": self.certificate_secret}})
            container["volumeMounts"].append(volume | {"mountPath": CERTIFICATE_FOLDER})
        if self.grace_period is not None and math.isfinite(self.grace_period):
            pod["terminationGracePeriodSeconds"] = math.ceil(self.grace_period) + _EXIT_S
        return {
            "replicas": 2 if self.has_election else 1,
            # With no election, the old pod must be gone before the new one acts.
            "strategy": {"type": "RollingUpdate" if self.has_election else "Recreate"},
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        }

    def _container(self) -> Json:
        ports = container_ports(self.addresses, _FLAGS)
        probes = {"readinessProbe": probe("/readyz", 5), "livenessProbe": probe("/healthz", 20)}
        args = [
            *self.args,
            f"--leader-elect={'true' if self.has_election else 'false'}",
            *(f"{_FLAGS[name]}={address}" for name, address in self.addresses.items()),
        ]
        return {
            "name": "manager",
            "image": self.image,
            # The kubelet would replace $(NAME) with a variable, and reads $$ as $.
            "args": [arg.replace("$", "$$") for arg in args],
            **({"env": list(self.env)} if self.env else {}),
            "ports": [{"name": name, "containerPort": port} for name, port in ports.items()],
            **(probes if "health" in ports else {}),
            # There is no CPU limit, because a throttled leader would be late to renew its Lease.
            "resources": {
                "requests": {"cpu": "100m", "memory": "128Mi"},
                "limits": {"memory": "512Mi"},
            },
            "securityContext": container_security_context(),
            # The pod's status then shows why the manager refused to start.
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
        }
