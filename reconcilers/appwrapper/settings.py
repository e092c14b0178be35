"""The `appWrapper` section of the settings."""

from typing import Literal

from pydantic import Field, field_validator

from controller import Connection, Kind
from reconcilers.settings import Duration, Section


class AllowedKind(Section):
    group: str = Field(default="", pattern=r"^([a-z0-9]([a-z0-9.-]*[a-z0-9])?)?$")
    """Empty for the core group."""
    kind: str = Field(pattern=r"^[A-Za-z0-9]+$")
    plural: str = Field(pattern=r"^[a-z0-9-]+$")
    """As `kubectl api-resources` names it."""

    @property
    def served(self) -> Kind:
        return Kind(f"{self.group}/*" if self.group else "v1", self.kind, self.plural)


class Spoke(Section):
    name: str = Field(pattern=r"^[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$")
    """As the label assignedCluster names it. To rename one is to remove it."""
    kubeconfig: str = Field(min_length=1)
    context: str | None = None

    @property
    def connection(self) -> Connection:
        return Connection(self.kubeconfig, self.context)


_DEFAULT_KINDS = {
    "": {
        "Pod": "pods",
        "Service": "services",
        "ConfigMap": "configmaps",
        "PersistentVolumeClaim": "persistentvolumeclaims",
    },
    "apps": {"Deployment": "deployments", "StatefulSet": "statefulsets"},
    "batch": {"Job": "jobs"},
    "jobset.x-k8s.io": {"JobSet": "jobsets"},
    "kubeflow.org": {"PyTorchJob": "pytorchjobs", "MPIJob": "mpijobs"},
    "kubernetes.dask.org": {"DaskJob": "daskjobs", "DaskCluster": "daskclusters"},
    "networking.k8s.io": {"Ingress": "ingresses"},
    "ray.io": {"RayJob": "rayjobs", "RayCluster": "rayclusters"},
    "route.openshift.io": {"Route": "routes"},
    "scheduling.sigs.k8s.io": {"PodGroup": "podgroups"},
    "scheduling.x-k8s.io": {"PodGroup": "podgroups"},
}


class AppWrapperSettings(Section):
    allowed_kinds: tuple[AllowedKind, ...] = tuple(
        AllowedKind(group=group, kind=kind, plural=plural)
        for group, kinds in _DEFAULT_KINDS.items()
        for kind, plural in kinds.items()
    )
    """The namespaced kinds that may be wrapped. The manager's role is generated from this list."""
    spokes: tuple[Spoke, ...] = ()
    """The clusters that a hub sends AppWrappers to, in the order in which it fills them."""
    workers: int = Field(default=16, ge=1, le=1024)
    """How many AppWrappers are reconciled at once."""
    default_min_available: Literal["all", "one"] = "all"
    """How many pods a gang needs if it gives no minAvailable. `one` is MCAD's way."""
    back_off: bool = True
    """Whether the pause after a failure doubles while attempts keep failing early."""
    pull_timeout: Duration = 3600.0
    """How long pods may pull images or run init containers, unless the job states a warm-up."""
    failure_grace_period: Duration = 60.0
    """How long a gang that was whole may have too few pods."""
    warmup_grace_period: Duration = 300.0
    """The one extension for pods that are pulling images or initializing at a deadline."""
    max_grace_period: Duration = 24 * 3600.0
    """The longest grace period, warm-up or time for debugging that an annotation may ask for."""
    max_success_ttl: Duration = 30 * 24 * 3600.0
    """The longest `successTTLDuration` that an annotation may ask for."""
    cluster_info_interval: Duration = 10.0
    """The shortest time between two writes of a ClusterInfo."""
    pod_count_interval: Duration = 5.0
    """How long a change of the pod counts in status waits for another write to join."""
    report_blocked_deletion_after: Duration = 40.0
    """When a condition names what holds up a deletion. A pod's default grace period is 30s."""

    def allows(self, kind: Kind) -> bool:
        return any((e.group, e.kind) == (kind.group, kind.name) for e in self.allowed_kinds)

    @field_validator("spokes")
    @classmethod
    def _distinct(cls, spokes: tuple[Spoke, ...]) -> tuple[Spoke, ...]:
        if len({each.name for each in spokes}) < len(spokes):
            raise ValueError("two spokes have the same name: rename one")
        if len({each.connection for each in spokes}) < len(spokes):
            raise ValueError("two spokes have the same kubeconfig and context: remove one")
        return spokes

    @field_validator("allowed_kinds")
    @classmethod
    def _no_nesting(cls, kinds: tuple[AllowedKind, ...]) -> tuple[AllowedKind, ...]:
        for allowed in kinds:
            if allowed.group in ("workload.codeflare.dev", "moorage.dev"):
                raise ValueError(
                    f"{allowed.kind} is Moorage's own and cannot be wrapped: remove it"
                )
        return kinds
