"""A Service."""

from typing import Annotated

from pydantic import Field

from controller._objects.models import Resource
from controller.k8s._parts import Part


class ServicePort(Part):
    port: int
    name: str | None = None
    protocol: str | None = None
    app_protocol: str | None = None
    target_port: int | str | None = None
    node_port: int | None = None


class ServiceSpec(Part):
    type: str | None = None
    selector: dict[str, str] = Field(default_factory=dict)
    ports: list[ServicePort] = Field(default_factory=list)
    cluster_ip: Annotated[str | None, Field(alias="clusterIP")] = None
    external_name: str | None = None
    external_traffic_policy: str | None = None
    session_affinity: str | None = None
    publish_not_ready_addresses: bool | None = None


class LoadBalancerIngress(Part):
    ip: str = ""
    hostname: str = ""


class LoadBalancerStatus(Part):
    ingress: list[LoadBalancerIngress] = Field(default_factory=list)


class ServiceStatus(Part):
    load_balancer: LoadBalancerStatus = Field(default_factory=LoadBalancerStatus)


class Service(Resource, api_version="v1"):
    spec: ServiceSpec = Field(default_factory=ServiceSpec)
    status: ServiceStatus = Field(default_factory=ServiceStatus)
