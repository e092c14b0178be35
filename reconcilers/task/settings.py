"""The `task` section of the settings."""

import posixpath
import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from controller import Connection, Json, Quantity
from reconcilers.settings import Duration, Section


class PodSettings(Section):
    """What goes into the base pod. Lists and mappings are in the form that a pod spec has."""

    default_env_vars: dict[str, str] = Field(default_factory=dict)
    default_env_vars_from_env: dict[str, str] = Field(default_factory=dict)
    """For each variable of the pod, the variable of the manager to copy."""
    gpu_resource_name: str = "nvidia.com/gpu"
    default_cpus: Quantity = Quantity("1")
    default_memory: Quantity = Quantity("1Gi")
    max_resources: dict[str, Quantity] = Field(default_factory=dict)
    """The most that one container may request, or have as its limit."""
    resource_tolerations: dict[str, list[Json]] = Field(default_factory=dict)
    interruptible_tolerations: list[Json] = Field(default_factory=list)
    default_tolerations: list[Json] = Field(default_factory=list)
    default_node_selector: dict[str, str] = Field(default_factory=dict)
    interruptible_node_selector: dict[str, str] = Field(default_factory=dict)
    interruptible_node_selector_requirement: Json | None = None
    non_interruptible_node_selector_requirement: Json | None = None
    gpu_device_node_label: str = "k8s.amazonaws.com/accelerator"
    gpu_partition_size_node_label: str = "k8s.amazonaws.com/gpu-partition-size"
    default_service_account: str | None = None
    scheduler_name: str | None = None
    default_affinity: Json | None = None
    default_pod_security_context: Json | None = None
    default_pod_dns_config: Json | None = None
    default_security_context: Json | None = None
    enable_host_networking_pod: bool | None = None
    default_pod_template_name: str | None = None
    """A PodTemplate of this name in the Task's namespace is the base of its pods."""
    default_labels: dict[str, str] = Field(default_factory=dict)
    default_annotations: dict[str, str] = Field(
        default_factory=lambda: {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    )
    image_pull_backoff_grace_period: Duration = 180.0
    create_container_error_grace_period: Duration = 180.0
    create_container_config_error_grace_period: Duration = 30.0
    mount_grace_period: Duration = 300.0
    """How long the kubelet may fail to mount a pod's volumes or to set up its network."""
    pending_timeout: Duration = 0.0
    """How long a pod may be unschedulable before its attempt fails. `0s` means for ever."""


class LogTemplate(Section):
    display_name: str
    template_uris: tuple[str, ...] = Field(min_length=1)
    message_format: Literal["unknown", "csv", "json"] | None = None


class LogSettings(Section):
    kubernetes_enabled: bool = True
    kubernetes_url: str = "http://localhost:8001/api/v1/namespaces/kubernetes-dashboard/services/https:kubernetes-dashboard:/proxy"
    """The URL of the Kubernetes dashboard. The default is where `kubectl proxy` serves it."""
    cloudwatch_region: str | None = None
    cloudwatch_log_group: str | None = None
    """Together with the region, this turns on links to CloudWatch."""
    stackdriver_project: str | None = None
    """Setting this turns on links to Google Cloud Logging."""
    stackdriver_resource: str = "k8s_container"
    templates: tuple[LogTemplate, ...] = ()


ServiceType = Literal["ClusterIP", "NodePort", "LoadBalancer"]


class DaskSettings(Section):
    service_type: ServiceType = "ClusterIP"
    network_policy: bool = True
    """Whether only pods of a Task's own namespace may reach its scheduler and workers."""

    @property
    def is_isolated(self) -> bool:
        """Another type of Service is a request for access from outside."""
        return self.network_policy and self.service_type == "ClusterIP"


class RemoteAuth(Section):
    token_path: str | None = None
    ca_cert_path: str | None = None


class RemoteClusterSettings(Section):
    enabled: bool = False
    name: str = "ray"
    """The cluster's name in messages and metrics."""
    endpoint: str = ""
    auth: RemoteAuth = Field(default_factory=RemoteAuth)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.enabled and not (self.endpoint and self.auth.token_path):
            raise ValueError("a remote cluster needs endpoint and auth.tokenPath")
        return self

    @property
    def connection(self) -> Connection:
        server = self.endpoint if "://" in self.endpoint else f"https://{self.endpoint}"
        auth = self.auth
        return Connection(server=server, token_file=auth.token_path, ca_file=auth.ca_cert_path)


class RaySettings(Section):
    shutdown_after_job_finishes: bool = True
    ttl_seconds_after_finished: int = Field(default=0, ge=0)
    service_type: ServiceType = "ClusterIP"
    include_dashboard: bool = True
    dashboard_host: str = "0.0.0.0"
    enable_usage_stats: bool = False
    ip_address: str = "$MY_POD_IP"
    head_start_params: dict[str, str] = Field(default_factory=dict)
    worker_start_params: dict[str, str] = Field(default_factory=dict)
    remote_cluster_config: RemoteClusterSettings = Field(default_factory=RemoteClusterSettings)


class MpiSettings(Section):
    start_timeout: Duration = 60.0
    """How long the operator may ignore a job, which is how it treats one that it finds invalid."""


class PyTorchSettings(Section):
    network_policy: bool = True
    """Whether only pods of a Task's own namespace may reach its ranks."""


class ArraySettings(Section):
    max_array_job_size: int = Field(default=100_000, ge=0, le=100_000)
    max_error_length: int = Field(default=1000, ge=100, le=2048)
    token_limit: int | None = Field(default=None, ge=1)
    """How many member pods all arrays together may have."""
    inject_finalizer: bool = True
    kept_succeeded: int = Field(default=5, ge=0)
    kept_failed: int = Field(default=100, ge=0)
    scheduler: str | None = None
    node_selector: dict[str, str] | None = None
    tolerations: list[Json] | None = None


class DataSettings(Section):
    root: str | None = None
    """A directory, or a URL such as s3://bucket/moorage. Each namespace gets a folder in it."""
    options: dict[str, str] = Field(default_factory=dict)
    """Options for obstore, such as endpoint, region and allow_http."""

    @field_validator("root")
    @classmethod
    def _normalise(cls, root: str | None) -> str | None:
        if root is None:
            return None
        if (path := root.removeprefix("file://")).startswith("/"):
            return "/" + posixpath.normpath(path).lstrip("/")
        if not re.fullmatch(r"(?!file:)[a-z0-9]+://[^/?#][^?#]*", root):
            raise ValueError("write an absolute path, or a URL such as s3://bucket/moorage")
        return root.rstrip("/")


class TaskSettings(Section):
    workers: int = Field(default=8, ge=1, le=1024)
    """How many Tasks of one plugin are reconciled at once."""
    system_retries: int = Field(default=3, ge=0)
    interruptible_failure_threshold: int = -1
    """After this many failures of the system, a Task is no longer interruptible. 0 or less counts
    back from the end of the budget, so -1 means only the last attempt."""
    ttl_after_finished: Duration | None = None
    force_deletion_after: Duration = 600.0
    """How long after an attempt ends its remaining pods are deleted with no grace period."""
    pod: PodSettings = Field(default_factory=PodSettings)
    logs: LogSettings = Field(default_factory=LogSettings)
    data: DataSettings = Field(default_factory=DataSettings)
    array: ArraySettings = Field(default_factory=ArraySettings)
    dask: DaskSettings = Field(default_factory=DaskSettings)
    ray: RaySettings = Field(default_factory=RaySettings)
    mpi: MpiSettings = Field(default_factory=MpiSettings)
    pytorch: PyTorchSettings = Field(default_factory=PyTorchSettings)
    plugins: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """The settings of other plugins, by name."""
