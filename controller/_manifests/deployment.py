"""The objects that run an operator in a cluster: its ServiceAccount, bindings and Deployment."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from controller._election import LeaderElection
from controller._manifests.roles import ELECT, cluster_role
from controller._objects.kinds import Json

LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"  # This is a DNS label, as RFC 1123 defines it.
_IMAGE = r"[A-Za-z0-9\[][A-Za-z0-9_.:/@\[\]-]*"
_RBAC = "rbac.authorization.k8s.io"
_EVERY_INTERFACE = ("", "0.0.0.0", "[::]")
# This is distroless' `nonroot`. It is a number so that the kubelet can verify runAsNonRoot.
_USER = 65532
# After the grace period, the manager needs this long to release the Lease and send Events.
_EXIT_S = 5


@dataclass(frozen=True)
class OperatorDeployment:
    """The settings of an operator's pods. It raises `ValueError` for those that cannot work."""

    name: str
    image: str
    namespace: str | None
    """An existing namespace to run in, or None to create one."""
    args: Sequence[str]
    metrics_address: str
    probe_address: str
    election: LeaderElection | None
    grace_period: float | None

    def manifests(self) -> list[Json]:
        """Every object but the CRDs and the ClusterRole, which must have the operator's name."""
        namespace = self.namespace or f"{self.name}-system"
        if not (re.fullmatch(LABEL, self.name) and re.fullmatch(LABEL, namespace)):
            raise ValueError(
                f"a Deployment and its namespace cannot be named after {self.name!r}: "
                "give the Manager a name of up to 56 lower-case letters, digits and hyphens"
            )
        if not re.fullmatch(_IMAGE, self.image):
            raise ValueError(
                f"--image: {self.image!r} is not an image: "
                f"write one such as registry.example/{self.name}:1"
            )
        objects = []
        # A shared namespace is not printed, because `kubectl delete -f` would delete it.
        if not self.namespace:
            objects.append(self._object("v1", "Namespace", namespace))
        objects.append(self._object("v1", "ServiceAccount", self.name, namespace))
        objects.append(self._binding("ClusterRole", self.name, namespace))
        if self.election:
            name, where = f"{self.name}-leader-election", self.election.namespace or namespace
            rules = cluster_role(name, [ELECT])["rules"]
            objects.append(self._object(f"{_RBAC}/v1", "Role", name, where) | {"rules": rules})
            objects.append(self._binding("Role", name, namespace, where))
        deployment = self._object("apps/v1", "Deployment", self.name, namespace)
        return [*objects, deployment | {"spec": self._spec()}]

    @property
    def _labels(self) -> Json:
        return {"app.kubernetes.io/name": self.name, "app.kubernetes.io/component": "manager"}

    def _object(self, api_version: str, kind: str, name: str, namespace: str = "") -> Json:
        where = {"namespace": namespace} if namespace else {}
        metadata = {"name": name, **where, "labels": self._labels}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata}

    def _binding(self, kind: str, name: str, account_namespace: str, namespace: str = "") -> Json:
        account = {"kind": "ServiceAccount", "name": self.name, "namespace": account_namespace}
        return self._object(f"{_RBAC}/v1", f"{kind}Binding", name, namespace) | {
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
            "subjects": [account],
        }

    def _spec(self) -> Json:
        pod: Json = {
            "serviceAccountName": self.name,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _USER,
                "runAsGroup": _USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [self._container()],
            "volumes": [{"name": "tmp", "emptyDir": {}}],
        }
        if self.grace_period is not None and math.isfinite(self.grace_period):
            pod["terminationGracePeriodSeconds"] = math.ceil(self.grace_period) + _EXIT_S
        return {
            "replicas": 2 if self.election else 1,
            # With no election, the old pod must be gone before the new one acts.
            "strategy": {"type": "RollingUpdate" if self.election else "Recreate"},
            "selector": {"matchLabels": self._labels},
            "template": {"metadata": {"labels": self._labels}, "spec": pod},
        }

    def _container(self) -> Json:
        metrics = _port("--metrics-bind-address", self.metrics_address)
        health = _port("--health-probe-bind-address", self.probe_address)
        if metrics and metrics == health:
            raise ValueError(f"metrics and probes both have the port {health}: choose another")
        ports = {"metrics": metrics, "health": health}
        probes = {"readinessProbe": _probe("/readyz", 5), "livenessProbe": _probe("/healthz", 20)}
        return {
            "name": "manager",
            "image": self.image,
            "args": [
                *self.args,
                f"--leader-elect={'true' if self.election else 'false'}",
                f"--metrics-bind-address={self.metrics_address}",
                f"--health-probe-bind-address={self.probe_address}",
            ],
            "ports": [{"name": name, "containerPort": n} for name, n in ports.items() if n],
            **(probes if health else {}),
            # There is no CPU limit, because a throttled leader would be late to renew its Lease.
            "resources": {
                "requests": {"cpu": "100m", "memory": "128Mi"},
                "limits": {"memory": "512Mi"},
            },
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
            # The pod's status then shows why the manager refused to start.
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
        }


def _probe(path: str, period: int) -> Json:
    return {
        "httpGet": {"path": path, "port": "health"},
        "periodSeconds": period,
        "timeoutSeconds": 5,
    }


def _port(flag: str, address: str) -> int | None:
    if address in ("", "0"):
        return None
    found = re.fullmatch(r"(.*):([0-9]{1,5})", address)
    if not found or found[1] not in _EVERY_INTERFACE or not 0 < int(found[2]) < 2**16:
        raise ValueError(
            f"{flag}: nothing outside the pod could reach {address!r}: "
            "write only a port, as in :8080, or 0 to turn it off"
        )
    return int(found[2])
