"""A container, and what is reported of it."""

from typing import Annotated

from pydantic import Field

from controller._objects.models import Time
from controller._objects.quantity import Quantity
from controller.k8s._parts import Part


class LocalObjectReference(Part):
    name: str | None = None


class ConfigMapKeySelector(LocalObjectReference):
    key: str
    optional: bool | None = None


class SecretKeySelector(LocalObjectReference):
    key: str
    optional: bool | None = None


class ObjectFieldSelector(Part):
    field_path: str


class EnvVarSource(Part):
    config_map_key_ref: ConfigMapKeySelector | None = None
    secret_key_ref: SecretKeySelector | None = None
    field_ref: ObjectFieldSelector | None = None


class EnvVar(Part):
    name: str
    value: str | None = None
    value_from: EnvVarSource | None = None


class ConfigMapEnvSource(LocalObjectReference):
    optional: bool | None = None


class SecretEnvSource(LocalObjectReference):
    optional: bool | None = None


class EnvFromSource(Part):
    prefix: str | None = None
    config_map_ref: ConfigMapEnvSource | None = None
    secret_ref: SecretEnvSource | None = None


class ContainerPort(Part):
    container_port: int
    name: str | None = None
    protocol: str | None = None


class ResourceRequirements(Part):
    requests: dict[str, Quantity] = Field(default_factory=dict)
    limits: dict[str, Quantity] = Field(default_factory=dict)


class VolumeMount(Part):
    name: str
    mount_path: str
    sub_path: str | None = None
    read_only: bool | None = None


class ExecAction(Part):
    command: list[str] = Field(default_factory=list)


class HTTPGetAction(Part):
    port: int | str
    path: str | None = None
    scheme: str | None = None


class TCPSocketAction(Part):
    port: int | str


class Probe(Part):
    exec: ExecAction | None = None
    http_get: HTTPGetAction | None = None
    tcp_socket: TCPSocketAction | None = None
    initial_delay_seconds: int | None = None
    period_seconds: int | None = None
    timeout_seconds: int | None = None
    success_threshold: int | None = None
    failure_threshold: int | None = None


class Capabilities(Part):
    add: list[str] = Field(default_factory=list)
    drop: list[str] = Field(default_factory=list)


class SeccompProfile(Part):
    type: str
    localhost_profile: str | None = None


class SecurityContext(Part):
    run_as_user: int | None = None
    run_as_group: int | None = None
    run_as_non_root: bool | None = None
    privileged: bool | None = None
    allow_privilege_escalation: bool | None = None
    read_only_root_filesystem: bool | None = None
    capabilities: Capabilities | None = None
    seccomp_profile: SeccompProfile | None = None


class Container(Part):
    name: str
    image: str | None = None
    image_pull_policy: str | None = None
    command: list[str] = Field(default_factory=list)
    args: list[str] = Field(default_factory=list)
    working_dir: str | None = None
    env: list[EnvVar] = Field(default_factory=list)
    env_from: list[EnvFromSource] = Field(default_factory=list)
    ports: list[ContainerPort] = Field(default_factory=list)
    resources: ResourceRequirements = Field(default_factory=ResourceRequirements)
    volume_mounts: list[VolumeMount] = Field(default_factory=list)
    startup_probe: Probe | None = None
    readiness_probe: Probe | None = None
    liveness_probe: Probe | None = None
    security_context: SecurityContext | None = None
    restart_policy: str | None = None


class ContainerStateWaiting(Part):
    reason: str = ""
    message: str = ""


class ContainerStateRunning(Part):
    started_at: Time | None = None


class ContainerStateTerminated(Part):
    exit_code: int
    reason: str = ""
    message: str = ""
    started_at: Time | None = None
    finished_at: Time | None = None


class ContainerState(Part):
    waiting: ContainerStateWaiting | None = None
    running: ContainerStateRunning | None = None
    terminated: ContainerStateTerminated | None = None


class ContainerStatus(Part):
    name: str
    ready: bool = False
    restart_count: int = 0
    image: str = ""
    image_id: Annotated[str, Field(alias="imageID")] = ""
    container_id: Annotated[str, Field(alias="containerID")] = ""
    state: ContainerState = Field(default_factory=ContainerState)
    last_state: ContainerState = Field(default_factory=ContainerState)
