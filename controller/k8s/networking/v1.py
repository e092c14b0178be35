"""networking.k8s.io/v1. A field that is not declared here is still read, kept and written."""

from pydantic import Field

from controller._objects.models import Resource
from controller.k8s._parts import Part

__all__ = [
    "HTTPIngressPath",
    "HTTPIngressRuleValue",
    "Ingress",
    "IngressBackend",
    "IngressLoadBalancerIngress",
    "IngressLoadBalancerStatus",
    "IngressRule",
    "IngressServiceBackend",
    "IngressSpec",
    "IngressStatus",
    "IngressTLS",
    "ServiceBackendPort",
]


class ServiceBackendPort(Part):
    name: str | None = None
    number: int | None = None


class IngressServiceBackend(Part):
    name: str
    port: ServiceBackendPort | None = None


class IngressBackend(Part):
    service: IngressServiceBackend | None = None


class HTTPIngressPath(Part):
    path_type: str
    backend: IngressBackend
    path: str | None = None


class HTTPIngressRuleValue(Part):
    paths: list[HTTPIngressPath] = Field(default_factory=list)


class IngressRule(Part):
    host: str | None = None
    http: HTTPIngressRuleValue | None = None


class IngressTLS(Part):
    hosts: list[str] = Field(default_factory=list)
    secret_name: str | None = None


class IngressSpec(Part):
    ingress_class_name: str | None = None
    default_backend: IngressBackend | None = None
    rules: list[IngressRule] = Field(default_factory=list)
    tls: list[IngressTLS] = Field(default_factory=list)


class IngressLoadBalancerIngress(Part):
    ip: str = ""
    hostname: str = ""


class IngressLoadBalancerStatus(Part):
    ingress: list[IngressLoadBalancerIngress] = Field(default_factory=list)


class IngressStatus(Part):
    load_balancer: IngressLoadBalancerStatus = Field(default_factory=IngressLoadBalancerStatus)


class Ingress(Resource, api_version="networking.k8s.io/v1"):
    spec: IngressSpec = Field(default_factory=IngressSpec)
    status: IngressStatus = Field(default_factory=IngressStatus)
