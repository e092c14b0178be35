"""A pod, its template and its account."""

from typing import Annotated

from pydantic import Field

from controller._objects.models import ObjectMeta, Resource, Time
from controller.k8s._parts import BuiltinCondition, Part
from controller.k8s.core._container import (
    Container,
    ContainerStatus,
    LocalObjectReference,
    SeccompProfile,
)
from controller.k8s.core._storage import Volume


class Toleration(Part):
    key: str | None = None
    operator: str | None = None
    value: str | None = None
    effect: str | None = None
    toleration_seconds: int | None = None


class PodSecurityContext(Part):
    run_as_user: int | None = None
    run_as_group: int | None = None
    run_as_non_root: bool | None = None
    fs_group: int | None = None
    seccomp_profile: SeccompProfile | None = None


class PodSpec(Part):
    containers: list[Container] = Field(default_factory=list)
    init_containers: list[Container] = Field(default_factory=list)
    volumes: list[Volume] = Field(default_factory=list)
    restart_policy: str | None = None
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int | None = None
    service_account_name: str | None = None
    automount_service_account_token: bool | None = None
    image_pull_secrets: list[LocalObjectReference] = Field(default_factory=list)
    security_context: PodSecurityContext | None = None
    node_name: str | None = None
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: list[Toleration] = Field(default_factory=list)
    priority_class_name: str | None = None
    runtime_class_name: str | None = None
    scheduler_name: str | None = None
    hostname: str | None = None
    subdomain: str | None = None
    host_network: bool | None = None


class PodTemplateSpec(Part):
    metadata: ObjectMeta = Field(default_factory=ObjectMeta)
    spec: PodSpec = Field(default_factory=PodSpec)


class PodCondition(BuiltinCondition):
    last_probe_time: Time | None = None


class PodStatus(Part):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: list[PodCondition] = Field(default_factory=list)
    pod_ip: Annotated[str, Field(alias="podIP")] = ""
    host_ip: Annotated[str, Field(alias="hostIP")] = ""
    start_time: Time | None = None
    container_statuses: list[ContainerStatus] = Field(default_factory=list)
    init_container_statuses: list[ContainerStatus] = Field(default_factory=list)


class Pod(Resource, api_version="v1"):
    spec: PodSpec = Field(default_factory=PodSpec)
    status: PodStatus = Field(default_factory=PodStatus)


class ServiceAccount(Resource, api_version="v1"):
    automount_service_account_token: bool | None = None
    image_pull_secrets: list[LocalObjectReference] = Field(default_factory=list)
